#include <math.h>
#include <stdlib.h>

#include "rows/table.h"

static void step_rows(single model, const int32_t *rows, const float *values, size_t count)
{
    give_rows(model.w, rows, values, count);
    OK(talweg_step(model.opt));
}

START_TEST(repeats_are_summed_before_the_rule)
{
    const single model = new_table("adagrad lr=0.1 sparse=true", 3, 1);
    step_rows(model, ROWS(0, 2, 0), FLOATS(1, -4, 2), 3);
    OK(talweg_wait(model.opt));
    ASSERT_ROLE(model.w, "sum", FLOATS(9, 0, 16), 0);
    ASSERT_ROLE(model.w, "param", FLOATS(-0.1F, 0, 0.1F), 1e-7);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(an_index_out_of_range_is_reported_once_and_writes_nothing)
{
    talweg_optimizer *opt = new_optimizer("adagrad lr=0.1 sparse=true");
    talweg_tensor *before = add_table(opt, "before", 32, 1, NULL);
    talweg_tensor *table = add_table(opt, "table", 32, 1, NULL);
    talweg_tensor *after = add_table(opt, "after", 32, 1, NULL);
    OK(talweg_allocate(opt));
    give_rows(table, ROWS(-1, 32, 31, INT32_MAX, INT32_MIN), FLOATS(1, 1, 1, 1, 1), 5);
    OK(talweg_step(opt));
    REFUSED(talweg_wait(opt), TALWEG_INVALID, "\"table\" was given a row index outside [0, 32)");
    OK(talweg_wait(opt));
    const float expected[32] = {[31] = 1};
    ASSERT_ROLE(table, "sum", expected, 0);
    ASSERT_ROLE_IS(before, "param", 0, 0);
    ASSERT_ROLE_IS(after, "param", 0, 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(the_norm_is_that_of_the_summed_rows_and_zeroing_reaches_every_entry)
{
    const single model = new_table("adagrad sparse=true clip_norm=1 zero_grad=true", 4, 1);
    step_rows(model, ROWS(3, 1, 3), FLOATS(1, 4, 2), 3);
    ck_assert_double_eq_tol(stats_of(model.opt).grad_norm, 5, 1e-6);
    ASSERT_ROLE(model.w, "sum", FLOATS(0, 0.64F, 0, 0.36F), 1e-6);
    ASSERT_ROLE_IS(model.w, "grad", 0, 0);

    step_rows(model, ROWS(0, 1), FLOATS(INFINITY, 1), 2);
    ck_assert_uint_eq(stats_of(model.opt).skipped, 1);
    ck_assert_uint_eq(steps_of(model.w), 1);
    ASSERT_ROLE(model.w, "sum", FLOATS(0, 0.64F, 0, 0.36F), 1e-6);
    ASSERT_ROLE_IS(model.w, "grad", 0, 0);

    give_rows(model.w, ROWS(2), FLOATS(7), 1);
    OK(talweg_zero_grad(model.opt));
    ASSERT_ROLE_IS(model.w, "grad", 0, 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

/* Row counts on both sides of a digit of the sort, and lengths on both sides of a vector. */
static const struct {
    size_t rows, length, entries;
} tables[] = {{15, 17, 40}, {256, 3, 300}, {70000, 1, 5000}, {300, 64, 2000}, {5000, 33, 700}};

START_TEST(repeats_are_summed_in_the_callers_order)
{
    const size_t rows = tables[_i].rows, length = tables[_i].length, entries = tables[_i].entries;
    uint64_t seed = _i;
    float *values = random_floats(&seed, entries * length);
    float *sums = calloc(rows * length, sizeof *sums);
    double *exact = calloc(rows * length, sizeof *exact);
    size_t *repeats = calloc(rows, sizeof *repeats);
    int32_t *indices = calloc(entries, sizeof *indices);
    for (size_t k = 0; k < entries; k++) {
        indices[k] =
            (int32_t)((rows - 1) - (size_t)(powf(random_float(&seed), 4) * (float)(rows - 1)));
        for (size_t column = 0; column < length; column++) {
            sums[indices[k] * length + column] += values[k * length + column];
            exact[indices[k] * length + column] += values[k * length + column];
        }
        repeats[indices[k]]++;
    }
    const single model = new_table("sgd lr=1 maximize=true sparse=true", rows, length);
    step_rows(model, indices, values, entries);
    OK(talweg_wait(model.opt));
    /* Up to 64 repeats are one running sum. More are summed in runs, which comes closer. */
    float *actual = read_role(model.w, "param");
    for (size_t row = 0, i = 0; row < rows; row++)
        for (; i < (row + 1) * length; i++)
            if (repeats[row] <= 64)
                ASSERT_SAME_BITS(&actual[i], &sums[i], 1);
            else
                ck_assert_double_eq_tol(actual[i], exact[i], 0x1p-23 * (double)repeats[row]);
    free(actual);
    free(exact);
    free(repeats);
    talweg_optimizer_destroy(model.opt);
    free(values);
    free(sums);
    free(indices);
}
END_TEST

START_TEST(narrow_rows_that_are_not_named_keep_their_bits)
{
    enum {
        LENGTH = 16
    };
    const single model =
        new_table("adam lr=0.1 sparse=true param_dtype=bf16 state_dtype=q8", 3, LENGTH);
    uint64_t seed = 1;
    float *values = random_floats(&seed, 3 * (size_t)LENGTH);
    step_rows(model, ROWS(0, 1, 2), values, 3);
    static const char *const roles[] = {"master", "exp_avg", "exp_avg_sq"};
    float *before[COUNT(roles)];
    for (size_t i = 0; i < COUNT(roles); i++)
        before[i] = read_role(model.w, roles[i]);
    for (size_t i = 0; i < 3 * (size_t)LENGTH; i++)
        ck_assert_float_eq_tol(before[0][i], values[i] > 0 ? -0.1F : 0.1F, 1e-5);

    step_rows(model, ROWS(2), values, 1);
    for (size_t i = 0; i < COUNT(roles); i++) {
        float *after = read_role(model.w, roles[i]);
        ASSERT_SAME_BITS(after, before[i], 2 * (size_t)LENGTH);
        ck_assert(i > 0 || after[2 * (size_t)LENGTH] != before[i][2 * (size_t)LENGTH]);
        free(after);
        free(before[i]);
    }
    free(values);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(sparse_and_dense_tensors_share_one_norm)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1 clip_norm=1");
    OK(talweg_add_group(opt, "tables", "sparse=true"));
    talweg_tensor *dense = add_vector(opt, "dense", 1, NULL);
    talweg_tensor *table = add_table(opt, "table", 2, 1, "tables");
    OK(talweg_allocate(opt));
    write_role(dense, "grad", FLOATS(3));
    give_rows(table, ROWS(1), FLOATS(4), 1);
    OK(talweg_step(opt));
    ASSERT_ROLE(dense, "param", FLOATS(-0.6F), 1e-7);
    ASSERT_ROLE(table, "param", FLOATS(0, -0.8F), 1e-7);
    REFUSED(talweg_ascend(opt, 0.1), TALWEG_INVALID, "sparse=true");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(what_needs_every_row_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"adamw sparse=true", "weight_decay"},  {"sgd l1=0.1 sparse=true", "l1"},
        {"nag sparse=true", "lookahead"},       {"adam ema=0.9 sparse=true", "ema"},
        {"adam mean=true sparse=true", "mean"}, {"sgd row_mask=true sparse=true", "row_mask"},
        {"asgd sparse=true", "\"ax\""},
    };
    talweg_optimizer *opt;
    for (size_t i = 0; i < COUNT(cases); i++)
        REFUSED(talweg_optimizer_create(&opt, test_device(), cases[i][0]), TALWEG_INVALID,
                cases[i][1]);
    opt = new_optimizer("adam sparse=true state_dtype=q8");
    REFUSED(talweg_set(opt, NULL, "weight_decay", 0.1), TALWEG_INVALID, "every row");
    REFUSED(talweg_add_tensor(NULL, opt, "w", 2, (const size_t[]){4, 5}, NULL), TALWEG_INVALID,
            "multiple of 16");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(refused_rows_leave_the_last_ones_in_force)
{
    const single model = new_table("adagrad sparse=true", 2, 1);
    give_rows(model.w, ROWS(1), FLOATS(3), 1);
    cl_mem two = new_buffer(ROWS(0, 0), 2 * sizeof(int32_t)),
           one = new_buffer(FLOATS(1), sizeof(float));
    REFUSED(talweg_set_rows(model.w, (talweg_view){two}, (talweg_view){one}, 2), TALWEG_INVALID,
            "gradients: the buffer is too short");
    REFUSED(talweg_set_rows(model.w, (talweg_view){two}, (talweg_view){one}, INT32_MAX),
            TALWEG_INVALID, "indices: the buffer is too short");
    REFUSED(talweg_bind(model.w, "grad", one, 0), TALWEG_INVALID, "talweg_set_rows");
    OK(talweg_step(model.opt));
    ASSERT_ROLE(model.w, "sum", FLOATS(0, 9), 0);
    clReleaseMemObject(two);
    clReleaseMemObject(one);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_test(small, repeats_are_summed_before_the_rule);
    tcase_add_test(small, an_index_out_of_range_is_reported_once_and_writes_nothing);
    tcase_add_test(small, the_norm_is_that_of_the_summed_rows_and_zeroing_reaches_every_entry);
    tcase_add_loop_test(small, repeats_are_summed_in_the_callers_order, 0, 2);
    tcase_add_test(small, narrow_rows_that_are_not_named_keep_their_bits);

    TCase *rest = add_case(suite, "rest", "");
    tcase_add_loop_test(rest, repeats_are_summed_in_the_callers_order, 2, COUNT(tables));
    tcase_add_test(rest, sparse_and_dense_tensors_share_one_norm);
    tcase_add_test(rest, what_needs_every_row_is_refused_by_name);
    tcase_add_test(rest, refused_rows_leave_the_last_ones_in_force);
}
