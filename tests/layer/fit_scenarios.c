/* Two fits of a decay, with weights on the device. The second starts so far off that it has to
 * pause. */
#include <talweg/fit.h>

#include "layer/scenario.h"

static void fit(scene *s)
{
    static const float x[] = {0, 1, 2, 3}, y[] = {9, 5, 3, 2}, start[] = {7, 1, 0, 1e-3F, 0.2F, 0};
    uint8_t outcomes[2];
    uint32_t iterations[2];
    const talweg_fit_model model = {"a * exp(-x / tau) + c", "a tau c"};
    const talweg_fit_data data = {2,
                                  COUNT(x),
                                  .x = {x, .shared = true},
                                  .y = {y, .shared = true},
                                  .start = {start},
                                  .weights = {.device = {s->buffer}}};
    const talweg_fit_results out = {s->results, outcomes, s->results + 6, .iterations = iterations};
    CALL(talweg_fit(&out, s->device, &model, &data, "max_iterations=25"));
    if (iterations[1] <= 20) /* a ck_assert would allocate, and take the fault */
        ck_abort_msg("the second fit did not pause");
}

const scenario fit_scenarios[] = {
    {"fit", fit},
    {0},
};
