/* Models at and past the device's limits: 1 GiB in all, and 256 MiB in one buffer. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

#include "parts.h"

enum {
    MIB = 1 << 20,
    FLOATS_IN_A_BUFFER = 64 * MIB
};

static bool is_limited;

/* One buffer may take a quarter of the memory up to PoCL 5, as on NVIDIA, but all of it in 7. */
cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name, size_t param_value_size,
                       void *param_value, size_t *param_value_size_ret)
{
    cl_int (*get)(cl_device_id, cl_device_info, size_t, void *, size_t *);
    *(void **)&get = dlsym(RTLD_NEXT, "clGetDeviceInfo");
    const cl_int code =
        get(device, param_name, param_value_size, param_value, param_value_size_ret);
    if (is_limited && param_value && param_name == CL_DEVICE_MAX_MEM_ALLOC_SIZE)
        *(cl_ulong *)param_value = FLOATS_IN_A_BUFFER * sizeof(float);
    return code;
}

static void limit_memory(void)
{
    is_limited = true;
    setenv("OCL_ICD_VENDORS", POCL_ALONE, 1);
    setenv("POCL_MEMORY_LIMIT", "1", 1);
    unsetenv("TALWEG_DEVICE");
}

START_TEST(a_model_larger_than_one_buffer_has_one_norm_and_one_step)
{
    const size_t count = FLOATS_IN_A_BUFFER / 2 + 1;
    talweg_optimizer *opt = new_optimizer("sgd lr=1 clip_norm=1");
    talweg_tensor *a = add_vector(opt, "a", count, NULL), *b = add_vector(opt, "b", count, NULL);
    OK(talweg_allocate(opt));
    ck_assert_ptr_ne(view_of(a, "param").buffer, view_of(b, "param").buffer);

    float *values = calloc(count, sizeof *values);
    ck_assert_ptr_nonnull(values);
    values[0] = 3;
    write_role(a, "grad", values);
    values[0] = 0;
    values[count - 1] = 4;
    write_role(b, "grad", values);
    OK(talweg_step(opt));
    OK(talweg_read(a, "param", values, count));
    ASSERT_NEAR(values, FLOATS(-0.6F, 0), 2, 1e-7);
    OK(talweg_read(b, "param", values, count));
    ASSERT_NEAR(values + count - 2, FLOATS(0, -0.8F), 2, 1e-7);
    free(values);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_tensor_larger_than_one_buffer_is_refused_by_name)
{
    talweg_optimizer *opt = new_optimizer("sgd");
    add_vector(opt, "bias", 1, NULL);
    add_vector(opt, "embedding", FLOATS_IN_A_BUFFER + 1, NULL);
    REFUSED(talweg_allocate(opt), TALWEG_NO_MEMORY, "tensor \"embedding\" is too large");
    ck_assert_ptr_nonnull(strstr(talweg_last_error(), "allows 256 MiB; split it"));
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_model_larger_than_the_device_is_refused_and_what_was_there_stays)
{
    single model = new_single("adam", FLOATS(7), 1);
    add_vector(model.opt, "a", FLOATS_IN_A_BUFFER, NULL);
    add_vector(model.opt, "b", FLOATS_IN_A_BUFFER, NULL);
    /* A GPU's tiles are smaller, and their tables show. */
    const bool gpu = strncmp(talweg_device_tuning(test_device()), "gpu", 3) == 0;
    REFUSED(talweg_allocate(model.opt), TALWEG_NO_MEMORY,
            gpu ? "the model needs 2.001 GiB" : "the model needs 2 GiB");
    ck_assert_ptr_nonnull(strstr(talweg_last_error(), "store less with state_dtype"));
    ASSERT_ROLE_IS(model.w, "param", 7, 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(memory_is_known_before_it_is_allocated)
{
    talweg_optimizer *opt = new_optimizer("adam");
    add_vector(opt, "w", MIB, NULL);
    const uint64_t total = memory_of(opt, NULL);
    ck_assert_uint_eq(memory_of(opt, "exp_avg"), 4 * MIB);
    ck_assert_uint_eq(memory_of(opt, "max_exp_avg_sq"), 0);
    ck_assert_uint_eq(total, 16 * MIB + memory_of(opt, "tables"));
    ck_assert_uint_lt(memory_of(opt, "tables"), MIB / 64);
    OK(talweg_allocate(opt));
    ck_assert_uint_eq(memory_of(opt, NULL), total);
    uint64_t bytes;
    REFUSED(talweg_memory(&bytes, opt, "state"), TALWEG_INVALID, "unknown role \"state\"");
    talweg_optimizer_destroy(opt);
}
END_TEST

void add_capacity_tests(Suite *suite)
{
    TCase *capacity = add_case(suite, "capacity", "pocl");
    tcase_add_checked_fixture(capacity, limit_memory, NULL);
    tcase_add_test(capacity, a_model_larger_than_one_buffer_has_one_norm_and_one_step);
    tcase_add_test(capacity, a_tensor_larger_than_one_buffer_is_refused_by_name);
    tcase_add_test(capacity, a_model_larger_than_the_device_is_refused_and_what_was_there_stays);
    tcase_add_test(capacity, memory_is_known_before_it_is_allocated);
}
