#include "support/fixture.h"

#include <math.h>
#include <stdlib.h>

static float *new_floats(size_t count)
{
    float *values = calloc(count + 1, sizeof *values);
    ck_assert_ptr_nonnull(values);
    return values;
}

const talweg_rule *rule_named(const char *name)
{
    size_t index = 0;
    while (strcmp(talweg_rule_at(NULL, index)->name, name) != 0)
        index++;
    return talweg_rule_at(NULL, index);
}

talweg_optimizer *new_optimizer(const char *spec)
{
    talweg_optimizer *opt;
    OK(talweg_optimizer_create(&opt, test_device(), spec));
    return opt;
}

talweg_tensor *add_vector(talweg_optimizer *opt, const char *name, size_t count, const char *group)
{
    talweg_tensor *tensor;
    OK(talweg_add_tensor(&tensor, opt, name, 1, &count, group));
    return tensor;
}

single new_single(const char *spec, const float *start, size_t count)
{
    talweg_optimizer *opt = new_optimizer(spec);
    talweg_tensor *w = add_vector(opt, "w", count, NULL);
    OK(talweg_allocate(opt));
    if (start)
        write_role(w, "param", start);
    return (single){opt, w};
}

void step_with(single model, const float *grad)
{
    write_role(model.w, "grad", grad);
    OK(talweg_step(model.opt));
}

size_t role_size(const talweg_tensor *tensor, const char *role)
{
    size_t count;
    OK(talweg_role_size(&count, tensor, role));
    return count;
}

void write_role(talweg_tensor *tensor, const char *role, const float *values)
{
    OK(talweg_write(tensor, role, values, role_size(tensor, role)));
}

void fill_role(talweg_tensor *tensor, const char *role, float value)
{
    const size_t count = role_size(tensor, role);
    float *values = new_floats(count);
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    write_role(tensor, role, values);
    free(values);
}

float *read_role(talweg_tensor *tensor, const char *role)
{
    const size_t count = role_size(tensor, role);
    float *values = new_floats(count);
    OK(talweg_read(tensor, role, values, count));
    return values;
}

float read_first(talweg_tensor *tensor, const char *role)
{
    float *values = read_role(tensor, role);
    const float first = values[0];
    free(values);
    return first;
}

uint64_t steps_of(talweg_tensor *tensor)
{
    uint64_t steps;
    OK(talweg_get_steps(&steps, tensor));
    return steps;
}

uint64_t memory_of(talweg_optimizer *opt, const char *role)
{
    uint64_t bytes;
    OK(talweg_memory(&bytes, opt, role));
    return bytes;
}

talweg_stats stats_of(talweg_optimizer *opt)
{
    talweg_stats stats;
    OK(talweg_stats_read(&stats, opt, NULL));
    return stats;
}

/* Check logs every assertion that passes, which is too slow for each element of an array. */
static void element_differs(size_t index, double actual, double expected, place at)
{
    ck_abort_msg("%s:%d: element %zu is %.9g, not %.9g", at.file, at.line, index, actual, expected);
}

static void assert_element(size_t index, double actual, double expected, double tolerance, place at)
{
    if (actual != expected && !(fabs(actual - expected) <= tolerance))
        element_differs(index, actual, expected, at);
}

void assert_near(const float *actual, const float *expected, size_t count, double tolerance,
                 place at)
{
    for (size_t i = 0; i < count; i++)
        assert_element(i, actual[i], expected[i], tolerance, at);
}

static uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

void assert_same_bits(const float *actual, const float *expected, size_t count, place at)
{
    for (size_t i = 0; i < count; i++)
        if (bits_of(actual[i]) != bits_of(expected[i]))
            element_differs(i, actual[i], expected[i], at);
}

void assert_role(talweg_tensor *tensor, const char *role, const float *expected, double tolerance,
                 place at)
{
    float *actual = read_role(tensor, role);
    assert_near(actual, expected, role_size(tensor, role), tolerance, at);
    free(actual);
}

void assert_role_is(talweg_tensor *tensor, const char *role, double value, double tolerance,
                    place at)
{
    const size_t count = role_size(tensor, role);
    float *actual = read_role(tensor, role);
    for (size_t i = 0; i < count; i++)
        assert_element(i, actual[i], value, tolerance, at);
    free(actual);
}

/* The top 24 bits of Knuth's 64-bit linear congruential generator. */
float random_float(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (float)(*seed >> 40) * 0x1p-23F - 1;
}

float *random_floats(uint64_t *seed, size_t count)
{
    float *values = new_floats(count);
    for (size_t i = 0; i < count; i++)
        values[i] = random_float(seed);
    return values;
}

cl_mem new_buffer(const void *data, size_t bytes)
{
    cl_int error;
    cl_mem buffer =
        clCreateBuffer(talweg_device_context(test_device()),
                       CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, bytes, (void *)data, &error);
    ck_assert_int_eq(error, CL_SUCCESS);
    return buffer;
}

void read_buffer(void *data, cl_mem buffer, size_t bytes)
{
    ck_assert_int_eq(clEnqueueReadBuffer(talweg_device_queue(test_device()), buffer, CL_TRUE, 0,
                                         bytes, data, 0, NULL, NULL),
                     CL_SUCCESS);
}

void fill_view(talweg_view view, float value, size_t count)
{
    cl_event done;
    CL_OK(clEnqueueFillBuffer(talweg_device_queue(test_device()), view.buffer, &value, sizeof value,
                              view.offset * sizeof value, count * sizeof value, 0, NULL, &done));
    CL_OK(clReleaseEvent(done));
}
