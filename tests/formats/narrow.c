#include "formats/narrow.h"

#include <math.h>
#include <stdio.h>

const format formats[FORMATS] = {
    [BF16] = {"bf16", 7, 127, 0x7F80},
    [F16] = {"f16", 10, 15, 0x7C00},
};

float value_of(format f, unsigned pattern)
{
    const unsigned size = pattern % SIGN, one = 1U << f.fraction_bits;
    const int exponent = (int)(size / one);
    double value = size == f.infinity ? INFINITY : NAN;
    if (size < f.infinity)
        value = ldexp(size % one + (exponent ? one : 0),
                      (exponent ? exponent : 1) - f.bias - f.fraction_bits);
    return (float)(pattern & SIGN ? -value : value);
}

talweg_optimizer *new_narrow_optimizer(format f, const char *options)
{
    char spec[128];
    snprintf(spec, sizeof spec, "sgd lr=1 param_dtype=%s grad_dtype=%s", f.name, f.name);
    talweg_optimizer *opt = new_optimizer(spec);
    OK(talweg_configure(opt, NULL, options));
    return opt;
}

single new_narrow(format f, const char *options, size_t count)
{
    talweg_optimizer *opt = new_narrow_optimizer(f, options);
    talweg_tensor *w = add_vector(opt, "w", count, NULL);
    OK(talweg_allocate(opt));
    return (single){opt, w};
}

void write_patterns(talweg_tensor *tensor, const char *role, const uint16_t *patterns)
{
    talweg_view view;
    OK(talweg_get_view(&view, tensor, role));
    ck_assert_int_eq(clEnqueueWriteBuffer(talweg_device_queue(test_device()), view.buffer, CL_TRUE,
                                          2 * view.offset, 2 * role_size(tensor, role), patterns, 0,
                                          NULL, NULL),
                     CL_SUCCESS);
}

void read_patterns(uint16_t *patterns, talweg_tensor *tensor, const char *role)
{
    talweg_view view;
    OK(talweg_get_view(&view, tensor, role));
    ck_assert_int_eq(clEnqueueReadBuffer(talweg_device_queue(test_device()), view.buffer, CL_TRUE,
                                         2 * view.offset, 2 * role_size(tensor, role), patterns, 0,
                                         NULL, NULL),
                     CL_SUCCESS);
}
