/* Rules that need whole tensors or steer an average, with the rest of the step around them. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "rules/suites.h"
#include "support/fixture.h"

enum {
    ROWS = 67, /* two bands */
    COLUMNS = 19,
    SIZE = ROWS * COLUMNS
};

static const char *const rules[] = {"lamb", "lars",   "adafactor", "schedule_free_adamw",
                                    "muon", "normuon"};

enum {
    SMALL_RULES = 4 /* Muon's products take Oclgrind long, and muon.c has smaller ones */
};

static talweg_tensor *add_matrix(talweg_optimizer *opt, const char *name, size_t rows,
                                 size_t columns, const char *group)
{
    talweg_tensor *tensor;
    OK(talweg_add_tensor(&tensor, opt, name, 2, (size_t[]){rows, columns}, group));
    return tensor;
}

static void write_random(talweg_tensor *tensor, const char *role, uint64_t seed, float scale)
{
    const size_t count = role_size(tensor, role);
    float *values = random_floats(&seed, count);
    for (size_t i = 0; i < count; i++)
        values[i] *= scale;
    write_role(tensor, role, values);
    free(values);
}

static single new_matrix(const char *rule, const char *options, size_t rows, size_t columns)
{
    single model = {new_optimizer(rule)};
    OK(talweg_configure(model.opt, NULL, options));
    model.w = add_matrix(model.opt, "w", rows, columns, NULL);
    OK(talweg_allocate(model.opt));
    write_random(model.w, "param", 1, 1);
    return model;
}

static void step_randomly(single model, uint64_t seed, float scale)
{
    write_random(model.w, "grad", seed, scale);
    OK(talweg_step(model.opt));
}

static void assert_same_state(talweg_tensor *tensor, talweg_tensor *twin, double tolerance)
{
    const char *role;
    for (size_t i = 0; (role = talweg_role_at(twin, i)); i++) {
        float *expected = read_role(twin, role);
        if (strcmp(role, "grad") != 0)
            ASSERT_ROLE(tensor, role, expected, tolerance);
        free(expected);
    }
    ck_assert_uint_eq(steps_of(tensor), steps_of(twin));
}

static void destroy_both(single a, single b)
{
    talweg_optimizer_destroy(a.opt);
    talweg_optimizer_destroy(b.opt);
}

START_TEST(every_pass_sees_the_unscaled_gradient_and_a_skipped_step_leaves_no_trace)
{
    const single plain = new_matrix(rules[_i], "", ROWS, COLUMNS);
    const single scaled = new_matrix(rules[_i], "loss_scale=1024", ROWS, COLUMNS);
    for (int step = 1; step <= 2; step++) {
        step_randomly(plain, step, 1);
        step_randomly(scaled, step, 1024);
        step_randomly(scaled, step, INFINITY);
        OK(talweg_sit_out(scaled.w));
        step_randomly(scaled, 99, 1);
    }
    OK(talweg_wait(scaled.opt));
    assert_same_state(scaled.w, plain.w, 0);
    destroy_both(plain, scaled);
}
END_TEST

START_TEST(a_bad_element_is_held_back_and_spoils_no_other)
{
    const single clean = new_matrix(rules[_i], "", ROWS, COLUMNS);
    const single spoiled = new_matrix(rules[_i], "", ROWS, COLUMNS);
    float *start = read_role(clean.w, "param"), *grad = random_floats(&(uint64_t){2}, SIZE);
    grad[40] = grad[SIZE - 1] = 0;
    step_with(clean, grad);
    grad[40] = NAN;
    grad[SIZE - 1] = -INFINITY;
    step_with(spoiled, grad);
    REFUSED(talweg_wait(spoiled.opt), TALWEG_NONFINITE, "2 elements");

    float *expected = read_role(clean.w, "param");
    expected[40] = start[40];
    expected[SIZE - 1] = start[SIZE - 1];
    ASSERT_ROLE(spoiled.w, "param", expected, 0);
    free(start);
    free(grad);
    free(expected);
    destroy_both(clean, spoiled);
}
END_TEST

START_TEST(bound_and_narrow_tensors_follow_the_plain_one)
{
    const single plain = new_matrix(rules[_i], "", ROWS, COLUMNS);
    single other = {new_optimizer(rules[_i])};
    OK(talweg_configure(other.opt, NULL, "param_dtype=bf16 grad_dtype=bf16"));
    static const float zeros[SIZE];
    cl_mem buffer = new_buffer(zeros, sizeof zeros);
    other.w = add_matrix(other.opt, "w", ROWS, COLUMNS, NULL);
    OK(talweg_bind(other.w, "grad", buffer, 3));
    OK(talweg_allocate(other.opt));
    write_random(other.w, "param", 1, 1);
    for (int step = 1; step <= 2; step++) {
        step_randomly(other, step, 1);
        float *rounded = read_role(other.w, "grad");
        step_with(plain, rounded);
        free(rounded);
    }
    float *expected = read_role(plain.w, "param");
    ASSERT_ROLE(other.w, "master", expected, 0x1p-22); /* their sums run in another order */
    free(expected);
    CL_OK(clReleaseMemObject(buffer));
    destroy_both(plain, other);
}
END_TEST

START_TEST(norms_have_the_same_bits_with_a_master_as_in_fp32)
{
    const char *const spec = "lars lr=100 momentum=0 grad_dtype=bf16";
    const single plain = new_matrix(spec, "", ROWS, COLUMNS);
    const single split = new_matrix(spec, "param_dtype=bf16", ROWS, COLUMNS);
    for (uint64_t seed = 2; seed < 20; seed++) {
        step_randomly(plain, seed, 1);
        step_randomly(split, seed, 1);
    }
    float *expected = read_role(plain.w, "param");
    ASSERT_ROLE(split.w, "master", expected, 0);
    free(expected);
    destroy_both(plain, split);
}
END_TEST

START_TEST(empty_matrices_take_a_step_beside_the_others)
{
    const single alone = new_matrix(rules[_i], "", 1, 1);
    single among = {new_optimizer(rules[_i])};
    talweg_tensor *empty = add_matrix(among.opt, "no rows", 0, 5, NULL);
    among.w = add_matrix(among.opt, "w", 1, 1, NULL);
    add_matrix(among.opt, "no columns", 5, 0, NULL);
    OK(talweg_allocate(among.opt));
    write_random(among.w, "param", 1, 1);
    step_randomly(alone, 2, 1);
    step_randomly(among, 2, 1);
    OK(talweg_wait(among.opt));
    assert_same_state(among.w, alone.w, 0);
    ck_assert_uint_eq(steps_of(empty), 1);
    destroy_both(alone, among);
}
END_TEST

START_TEST(muon_gives_a_matrix_the_same_step_in_a_batch_as_alone)
{
    const size_t shapes[][2] = {{32, 64}, {5, 3}, {64, 32}, {32, 64}, {5, 3},
                                {32, 64}, {3, 5}, {32, 64}, {64, 32}, {5, 3}};
    const size_t frozen = 5;
    talweg_optimizer *opt = new_optimizer("muon lr=0.1");
    for (size_t i = 0; i < COUNT(shapes); i++)
        add_matrix(opt, (char[]){(char)('a' + i), 0}, shapes[i][0], shapes[i][1], NULL);
    OK(talweg_allocate(opt));
    for (size_t i = 0; i < COUNT(shapes); i++) {
        write_random(talweg_tensor_at(opt, i), "param", 1, 1);
        write_random(talweg_tensor_at(opt, i), "grad", 10 + i, 1);
    }
    OK(talweg_freeze(talweg_tensor_at(opt, frozen), true));
    OK(talweg_step(opt));
    for (size_t i = 0; i < COUNT(shapes); i++) {
        const single alone = new_matrix("muon", "lr=0.1", shapes[i][0], shapes[i][1]);
        if (i != frozen)
            step_randomly(alone, 10 + i, 1);
        assert_same_state(talweg_tensor_at(opt, i), alone.w, 0);
        talweg_optimizer_destroy(alone.opt);
    }
    OK(talweg_wait(opt));
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(muon_and_adamw_share_one_norm)
{
    talweg_optimizer *opt = new_optimizer("muon clip_norm=1");
    OK(talweg_add_group(opt, "rest", "adamw"));
    talweg_tensor *matrix = add_matrix(opt, "matrix", 3, 3, NULL);
    talweg_tensor *bias = add_vector(opt, "bias", 4, "rest");
    OK(talweg_allocate(opt));
    fill_role(matrix, "grad", 1);
    fill_role(bias, "grad", 2);
    OK(talweg_step(opt));
    ck_assert_double_eq_tol(stats_of(opt).grad_norm, 5, 1e-6);
    ASSERT_ROLE_IS(matrix, "momentum_buffer", 0.05 * 1 / 5, 1e-8);
    ASSERT_ROLE_IS(bias, "exp_avg", 0.1 * 2 / 5, 1e-8);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(adafactor_keeps_a_row_and_a_column_for_a_matrix)
{
    talweg_optimizer *opt = new_optimizer("adafactor");
    talweg_tensor *matrix = add_matrix(opt, "matrix", 1024, 512, NULL);
    talweg_tensor *bias = add_vector(opt, "bias", 256, NULL);
    const uint64_t planned = memory_of(opt, NULL);
    OK(talweg_allocate(opt));
    ck_assert_uint_eq(memory_of(opt, NULL), planned);
    ck_assert_uint_eq(memory_of(opt, "row_var"), 1024 * sizeof(float));
    ck_assert_uint_eq(memory_of(opt, "col_var"), 512 * sizeof(float));
    ck_assert_uint_eq(memory_of(opt, "variance"), 256 * sizeof(float));
    ck_assert_uint_lt(memory_of(opt, "scratch"), 1024 * 512 / 10);
    REFUSED(talweg_role_size(&(size_t){0}, matrix, "variance"), TALWEG_INVALID, "row_var");
    REFUSED(talweg_role_size(&(size_t){0}, bias, "row_var"), TALWEG_INVALID, "variance");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(adafactor_holds_back_an_element_whose_square_overflows)
{
    const single model = new_matrix("adafactor", "", 2, 2);
    step_with(model, FLOATS(1e30F, 2, 4, 6));
    REFUSED(talweg_wait(model.opt), TALWEG_NONFINITE, "1 element");
    ASSERT_ROLE(model.w, "row_var", FLOATS(2, 26), 0);
    ASSERT_ROLE(model.w, "col_var", FLOATS(8, 20), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(adafactor_counts_coupled_decay_in_its_factors)
{
    const single model =
        new_matrix("adafactor", "weight_decay=2 decoupled_weight_decay=false", 2, 2);
    write_role(model.w, "param", FLOATS(1, 0, 1, 3));
    step_with(model, FLOATS(0, 2, 2, 0));
    ASSERT_ROLE(model.w, "row_var", FLOATS(4, 26), 0);
    ASSERT_ROLE(model.w, "col_var", FLOATS(10, 20), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(selected_rows_keep_their_factors)
{
    const single model = new_matrix("adafactor", "", 2, 2);
    step_with(model, FLOATS(2, 2, 4, 6));
    OK(talweg_select_rows(&model.w, 1, (int32_t[]){1, TALWEG_NEW_ROW, 1, 0}, 4, NULL));
    ASSERT_ROLE(model.w, "row_var", FLOATS(26, 0, 26, 4), 0);
    ASSERT_ROLE(model.w, "col_var", FLOATS(10, 20), 0);
    step_randomly(model, 2, 1);
    OK(talweg_wait(model.opt));
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_matrix_that_stays_behind_can_get_a_new_role)
{
    const single model = new_matrix("adafactor", "", 2, 2);
    single pair = {new_optimizer("adafactor")};
    talweg_tensor *leaving = add_matrix(pair.opt, "leaving", 2, 2, NULL);
    pair.w = add_matrix(pair.opt, "w", 2, 2, NULL);
    OK(talweg_allocate(pair.opt));
    write_random(pair.w, "param", 1, 1);
    OK(talweg_select_rows(&leaving, 1, (int32_t[]){1}, 1, NULL));
    OK(talweg_configure(pair.opt, NULL, "ema=0.9"));
    step_randomly(model, 2, 1);
    step_randomly(pair, 2, 1);
    assert_same_state(pair.w, model.w, 0);
    destroy_both(model, pair);
}
END_TEST

START_TEST(masked_rows_stay_out_of_a_tensors_norms)
{
    const single model = new_matrix("lars", "row_mask=true momentum=0 trust_coefficient=0.1", 2, 2);
    write_role(model.w, "param", FLOATS(3, 4, 100, 100));
    write_role(model.w, "row_mask", FLOATS(1, 0));
    step_with(model, FLOATS(0, 7, 50, 50));
    ASSERT_ROLE(model.w, "param", FLOATS(3, 3.5F, 100, 100), 1e-6);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_trust_ratio_is_right_for_gradients_whose_squares_leave_fp32)
{
    const float scale = _i ? 1e25F : 1e-25F;
    const single model = new_single("lars trust_coefficient=0.1", FLOATS(3, 4), 2);
    step_with(model, FLOATS(4 * scale, -3 * scale));
    OK(talweg_wait(model.opt));
    ASSERT_ROLE(model.w, "param", FLOATS(2.6F, 4.3F), 1e-6);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_schedule_free_run_starts_again_from_parameters_that_are_written)
{
    const single model = new_single("schedule_free_sgd lr=1 beta1=0.5", NULL, 1);
    step_with(model, FLOATS(2));
    step_with(model, FLOATS(2));
    ASSERT_ROLE_IS(model.w, "z", -4, 0);
    ASSERT_ROLE_IS(model.w, "average", -3, 0);
    OK(talweg_swap_in_average(model.opt));
    ASSERT_ROLE_IS(model.w, "param", -3, 0);
    OK(talweg_swap_out_average(model.opt));
    ASSERT_ROLE_IS(model.w, "param", -3.5, 0);

    fill_role(model.w, "param", 10);
    step_with(model, FLOATS(0));
    ASSERT_ROLE_IS(model.w, "param", 10, 0);
    ASSERT_ROLE_IS(model.w, "average", 10, 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(all_three_schedule_free_points_keep_to_the_bounds)
{
    const single model = new_single("schedule_free_sgd lower_bound=0.1", FLOATS(0.7F), 1);
    for (int step = 0; step < 20; step++) {
        step_with(model, FLOATS(step < 3 ? -0.1F : 5));
        ck_assert_float_ge(read_first(model.w, "param"), 0.1F);
        ck_assert_float_ge(read_first(model.w, "average"), 0.1F);
        /* z is stored as an offset, which is below 1 here and so rounds by 2^-25 at most. */
        ck_assert_float_ge(read_first(model.w, "z"), 0.1F - 0x1p-25F);
    }
    ASSERT_ROLE_IS(model.w, "z", 0.1F, 0x1p-25);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_users_rule_can_have_norms)
{
    talweg_rule rule = {
        .name = "unit",
        .source = "Pair rule_survey(vec w, vec g, State *s, Options o) { return (Pair){g, w}; }\n"
                  "void rule_adapt(Options *o, float g, float w) { o->lr *= o->columns / g; }\n"
                  "vec rule_update(vec w, vec g, State *s, Options o) { return w - o.lr * g; }\n",
    };
    REFUSED(talweg_register_rule(test_device(), &rule), TALWEG_INVALID, "TALWEG_TENSOR_NORMS");
    rule.driver = TALWEG_TENSOR_NORMS;
    OK(talweg_register_rule(test_device(), &rule));
    const single model = new_matrix("unit", "lr=1", 1, 2);
    fill_role(model.w, "param", 0);
    step_with(model, FLOATS(30, 40));
    ASSERT_ROLE(model.w, "param", FLOATS(-1.2F, -1.6F), 1e-6);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(combinations_without_meaning_are_refused_by_name)
{
    const char *const refusals[][2] = {
        {"lamb sparse=true", "lamb cannot go with sparse"},
        {"adafactor row_mask=true", "adafactor cannot go with row_mask"},
        {"muon sparse=true", "muon cannot go with sparse"},
        {"prodigy row_mask=true", "prodigy cannot go with row_mask"},
        {"sgd weight_decay=0.1 cautious_decay=true", "needs decoupled_weight_decay=true"},
        {"schedule_free_adamw cautious_decay=true", "cannot go with cautious_decay"},
        {"schedule_free_adamw ema=0.9", "cannot go with ema"},
        {"schedule_free_sgd lookahead=1", "cannot go with lookahead"},
        {"schedule_free_sgd sparse=true", "sparse=true"},
    };
    talweg_optimizer *opt;
    for (size_t i = 0; i < COUNT(refusals); i++)
        REFUSED(talweg_optimizer_create(&opt, test_device(), refusals[i][0]), TALWEG_INVALID,
                refusals[i][1]);
    opt = new_optimizer("muon");
    REFUSED(talweg_add_tensor(NULL, opt, "bias", 1, (size_t[]){4}, NULL), TALWEG_INVALID,
            "\"bias\" has rank 1, and muon is for matrices");
    talweg_optimizer_destroy(opt);
}
END_TEST

static void add_rule_loops(TCase *tests, int first, int end)
{
    tcase_add_loop_test(tests,
                        every_pass_sees_the_unscaled_gradient_and_a_skipped_step_leaves_no_trace,
                        first, end);
    tcase_add_loop_test(tests, a_bad_element_is_held_back_and_spoils_no_other, first, end);
    tcase_add_loop_test(tests, empty_matrices_take_a_step_beside_the_others, first, end);
}

void add_whole_tensor_tests(Suite *suite)
{
    TCase *small = add_case(suite, "whole tensors", "small");
    add_rule_loops(small, 0, SMALL_RULES);
    tcase_add_test(small, adafactor_holds_back_an_element_whose_square_overflows);
    tcase_add_test(small, adafactor_counts_coupled_decay_in_its_factors);
    tcase_add_test(small, selected_rows_keep_their_factors);

    TCase *tests = add_case(suite, "drivers", NULL);
    add_rule_loops(tests, SMALL_RULES, COUNT(rules));
    tcase_add_loop_test(tests, bound_and_narrow_tensors_follow_the_plain_one, 0, COUNT(rules));
    tcase_add_test(tests, muon_gives_a_matrix_the_same_step_in_a_batch_as_alone);
    tcase_add_test(tests, muon_and_adamw_share_one_norm);
    tcase_add_test(tests, norms_have_the_same_bits_with_a_master_as_in_fp32);
    tcase_add_test(tests, adafactor_keeps_a_row_and_a_column_for_a_matrix);
    tcase_add_test(tests, a_matrix_that_stays_behind_can_get_a_new_role);
    tcase_add_test(tests, masked_rows_stay_out_of_a_tensors_norms);
    tcase_add_loop_test(tests, a_trust_ratio_is_right_for_gradients_whose_squares_leave_fp32, 0, 2);
    tcase_add_test(tests, a_schedule_free_run_starts_again_from_parameters_that_are_written);
    tcase_add_test(tests, all_three_schedule_free_points_keep_to_the_bounds);
    tcase_add_test(tests, a_users_rule_can_have_norms);
    tcase_add_test(tests, combinations_without_meaning_are_refused_by_name);
}
