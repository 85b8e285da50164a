/* The memory that the library predicts, against the buffers that it creates. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "support/fixture.h"

static uint64_t bytes_created;

static size_t size_of(cl_mem buffer)
{
    size_t size = 0;
    ck_assert_int_eq(clGetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof size, &size, NULL), CL_SUCCESS);
    return size;
}

/* Stands before the loader's, so that buffers without a view are counted too. */
cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host_ptr,
                      cl_int *errcode_ret)
{
    cl_mem (*create)(cl_context, cl_mem_flags, size_t, void *, cl_int *);
    *(void **)&create = dlsym(RTLD_NEXT, "clCreateBuffer");
    cl_mem buffer = create(context, flags, size, host_ptr, errcode_ret);
    /* Pinned memory is the host's, and so is the one byte with which a device is probed. */
    if (flags != CL_MEM_ALLOC_HOST_PTR && size > 1)
        bytes_created += size_of(buffer);
    return buffer;
}

static const struct {
    const char *spec;
    double bytes_a_parameter;
} budgets[] = {
    {"adamw param_dtype=bf16 grad_dtype=bf16 state_dtype=q8 master=none", 6.25},
    {"adamw param_dtype=bf16 grad_dtype=bf16 state_dtype=q4 master=none", 5.25},
    {"ademamix state_dtype=q8", 8 + 4.25},
    {"ademamix state_dtype=q4", 8 + 3.25},
    {"lion state_dtype=q4", 8 + 1.125},
    {"adamw", 16},
    {"adamw state_dtype=bf16", 12},
    {"adamw param_dtype=f16 grad_dtype=f16", 16},
    {"sgd param_dtype=bf16 grad_dtype=bf16", 6},
};

START_TEST(a_model_takes_the_bytes_that_were_predicted_for_each_role)
{
    const size_t sizes[] = {784 * 1024, 1024, 1024 * 256, 256, 256 * 10, 10};
    talweg_optimizer *opt = new_optimizer(budgets[_i].spec);
    double parameters = 0;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        add_vector(opt, &"abcdef"[i], sizes[i], NULL);
        parameters += (double)sizes[i];
    }
    talweg_tensor *tensor = talweg_tensor_at(opt, 0);
    uint64_t by_role[16], sum = memory_of(opt, "tables");
    size_t roles = 0;
    for (; talweg_role_at(tensor, roles); roles++)
        sum += by_role[roles] = memory_of(opt, talweg_role_at(tensor, roles));
    ck_assert_uint_eq(memory_of(opt, NULL), sum);
    ck_assert_uint_lt(bytes_created, 1024);

    OK(talweg_allocate(opt));
    ck_assert_uint_eq(bytes_created, sum);
    ck_assert_uint_eq(memory_of(opt, NULL), sum);
    for (size_t i = 0; i < roles; i++) {
        talweg_view view;
        OK(talweg_get_view(&view, tensor, talweg_role_at(tensor, i)));
        ck_assert_uint_eq(size_of(view.buffer), by_role[i]);
    }
    /* A GPU's tile of 4,096 elements has 16 bytes for its row and 16 for its sums. */
    const double tables = (double)memory_of(opt, "tables");
    ck_assert_double_lt(tables, parameters * 32 / 4096 + 4096);
    ck_assert_double_eq_tol(((double)bytes_created - tables) / parameters,
                            budgets[_i].bytes_a_parameter, 0.002);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(the_prediction_covers_several_banks_and_roles_added_later)
{
    talweg_optimizer *opt = new_optimizer("sgd clip_norm=1");
    OK(talweg_add_group(opt, "narrow", "adam state_dtype=q8"));
    add_vector(opt, "a", 50001, NULL);
    add_vector(opt, "b", 3, "narrow");
    add_vector(opt, "c", 0, "narrow");
    const uint64_t total = memory_of(opt, NULL);
    OK(talweg_allocate(opt));
    ck_assert_uint_eq(bytes_created, total);

    OK(talweg_set(opt, "default", "ema", 0.9));
    ck_assert_uint_ge(memory_of(opt, "average"), 4 * 50001);
    ck_assert_uint_eq(bytes_created, total + memory_of(opt, "average"));
    ck_assert_uint_eq(bytes_created, memory_of(opt, NULL));
    uint64_t unused;
    REFUSED(talweg_memory(&unused, opt, "exp_average"), TALWEG_INVALID, "exp_average");
    talweg_optimizer_destroy(opt);
}
END_TEST

static void reset_count(void)
{
    bytes_created = 0;
}

void add_tests(Suite *suite)
{
    TCase *memory = add_case(suite, "memory", "");
    tcase_add_checked_fixture(memory, reset_count, NULL);
    tcase_add_loop_test(memory, a_model_takes_the_bytes_that_were_predicted_for_each_role, 0,
                        COUNT(budgets));
    tcase_add_test(memory, the_prediction_covers_several_banks_and_roles_added_later);
}
