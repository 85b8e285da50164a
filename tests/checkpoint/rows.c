/* Runs with sparse tensors, and with tensors whose rows have changed. */
#include <stdlib.h>

#include "checkpoint/runs.h"
#include "rows/table.h"

enum {
    LENGTH = 16,
    PARTS = 12
};

static const char *const sparse_specs[] = {
    "adagrad lr=0.1 sparse=true",
    "adam lr=0.1 sparse=true param_dtype=bf16 state_dtype=q8",
};

/* Only the caller's kernels touch its indices, which is no reason to refuse a checkpoint. */
static void train_rows(single run, int first, int last)
{
    for (int step = first; step <= last; step++) {
        uint64_t seed = step;
        int32_t rows[] = {step % 5, 2, step % 3};
        float *values = random_floats(&seed, COUNT(rows) * LENGTH);
        cl_mem gradients = new_buffer(values, COUNT(rows) * LENGTH * sizeof *values);
        cl_mem indices =
            clCreateBuffer(talweg_device_context(test_device()),
                           CL_MEM_COPY_HOST_PTR | CL_MEM_HOST_NO_ACCESS, sizeof rows, rows, NULL);
        OK(talweg_set_rows(run.w, (talweg_view){indices}, (talweg_view){gradients}, COUNT(rows)));
        OK(talweg_step(run.opt));
        clReleaseMemObject(indices);
        clReleaseMemObject(gradients);
        free(values);
    }
}

START_TEST(a_sparse_run_goes_on_with_the_same_bits)
{
    const single unbroken = new_table(sparse_specs[_i], 5, LENGTH);
    const single resumed = new_table(sparse_specs[_i], 5, LENGTH);
    train_rows(unbroken, 1, 3);
    OK(talweg_save(unbroken.opt, RUN));
    OK(talweg_load(resumed.opt, RUN));
    train_rows(unbroken, 4, 6);
    train_rows(resumed, 4, 6);
    assert_same_run(resumed.opt, unbroken.opt);
    talweg_optimizer_destroy(unbroken.opt);
    talweg_optimizer_destroy(resumed.opt);
}
END_TEST

START_TEST(a_table_can_turn_from_sparse_to_dense_and_back)
{
    const single sparse = new_table(sparse_specs[0], 5, LENGTH);
    const single dense = new_table("adagrad", 5, LENGTH);
    train_rows(sparse, 1, 3);
    for (int turn = 0; turn < 2; turn++) {
        const single from = turn ? dense : sparse, to = turn ? sparse : dense;
        OK(talweg_save(from.opt, RUN));
        OK(talweg_load(to.opt, RUN));
        float *sum = read_role(from.w, "sum");
        ASSERT_ROLE(to.w, "sum", sum, 0);
        free(sum);
        train(dense.opt, 4, 4);
    }
    talweg_optimizer_destroy(sparse.opt);
    talweg_optimizer_destroy(dense.opt);
}
END_TEST

static const char *const resized_specs[] = {
    "adam clip_norm=1",
    "nadam lr=0.1 lookahead=1 ema=0.9 row_mask=true param_dtype=bf16 state_dtype=q8",
};

/* With a `file`, the tensors take its shapes. */
static talweg_optimizer *new_parts(const char *spec, const talweg_checkpoint *file)
{
    talweg_optimizer *opt = new_optimizer(spec);
    for (size_t i = 0; i < PARTS; i++) {
        const char name[] = {(char)('a' + i), '\0'};
        size_t rank = 2, shape[TALWEG_MAX_RANK] = {4, 1 + i * i};
        if (file)
            OK(talweg_checkpoint_shape(&rank, shape, file, name));
        OK(talweg_add_tensor(NULL, opt, name, rank, shape, NULL));
    }
    OK(talweg_allocate(opt));
    return opt;
}

static void select_in_two(talweg_optimizer *opt, const int32_t *rows, size_t count)
{
    talweg_tensor *const tensors[] = {tensor_named(opt, "h"), tensor_named(opt, "c")};
    OK(talweg_select_rows(tensors, COUNT(tensors), rows, count, NULL));
}

/* Resizing moves tensors to another bank, so the resumed runs hold theirs in another order. */
START_TEST(a_resized_run_goes_on_with_the_same_bits)
{
    talweg_optimizer *unbroken = new_parts(resized_specs[_i], NULL);
    randomise(unbroken, "param", 0);
    train(unbroken, 1, 2);
    select_in_two(unbroken, ROWS(3, TALWEG_NEW_ROW, 0, 0, 1), 5);
    train(unbroken, 3, 3);
    OK(talweg_save(unbroken, RUN));

    talweg_checkpoint *file = open_checkpoint(RUN);
    talweg_optimizer *rebuilt = new_parts(resized_specs[_i], file);
    talweg_optimizer *regrown = new_parts(resized_specs[_i], NULL);
    REFUSED(talweg_load_from(regrown, file), TALWEG_BAD_FILE, "talweg_checkpoint_shape");
    select_in_two(regrown, ROWS(0, 0, 0, 0, 0), 5);
    OK(talweg_load_from(rebuilt, file));
    OK(talweg_load_from(regrown, file));
    talweg_checkpoint_close(file);

    talweg_optimizer *const runs[] = {unbroken, rebuilt, regrown};
    for (size_t i = 0; i < COUNT(runs); i++)
        train(runs[i], 4, 30);
    assert_same_run(rebuilt, unbroken);
    assert_same_run(regrown, unbroken);
    for (size_t i = 0; i < COUNT(runs); i++)
        talweg_optimizer_destroy(runs[i]);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_folder_case(suite, "rows", "");
    tcase_add_loop_test(tests, a_sparse_run_goes_on_with_the_same_bits, 0, COUNT(sparse_specs));
    tcase_add_test(tests, a_table_can_turn_from_sparse_to_dense_and_back);
    tcase_add_loop_test(tests, a_resized_run_goes_on_with_the_same_bits, 0, COUNT(resized_specs));
}
