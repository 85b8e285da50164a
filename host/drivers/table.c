/* The drivers. One that needs code on the host has a file for it. */
#include "drivers/driver.h"

static const tw_driver elementwise = {"step/update.cl"};

static const tw_driver schedule_free = {
    .source = "drivers/schedule_free.cl",
    .refresh = "tw_refresh_average",
    .refuses = {"ema", "mean", "lookahead", "cautious_decay"},
    .reason = "it keeps an average of its own, and takes the gradient and the decay ahead of it",
    .roles = ROLE_BIT(ROLE_AVERAGE),
};

static const tw_driver tensor_norms = {
    .source = "drivers/norms.cl",
    .stages = {TW_NORM_PASSES},
    .whole_tensors = true,
    .norms = true,
};

static const tw_driver pooled = {
    .source = "drivers/pooled.cl",
    .conclusion = "tw_conclude",
    .refuses = {"row_mask"},
    .reason = "it needs sums over all elements",
};

const tw_driver *tw_driver_of(const talweg_rule *rule)
{
    static const tw_driver *const drivers[] = {
        [TALWEG_ELEMENTWISE] = &elementwise,     [TALWEG_SCHEDULE_FREE] = &schedule_free,
        [TALWEG_TENSOR_NORMS] = &tensor_norms,   [TALWEG_FACTORED] = &tw_factored_driver,
        [TALWEG_ORTHOGONAL] = &tw_matrix_driver, [TALWEG_POOLED] = &pooled,
        [TALWEG_ROTATED] = &tw_rotated_driver,
    };
    return drivers[rule->driver];
}
