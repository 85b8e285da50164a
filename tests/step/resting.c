/* What keeps a parameter from moving: freezing, sitting out, row masks and bounds. */
#include <math.h>
#include <stdlib.h>

#include "support/fixture.h"

START_TEST(a_tensor_that_sits_out_keeps_its_own_count)
{
    talweg_optimizer *opt = new_optimizer("adam lr=0.1");
    talweg_tensor *late = add_vector(opt, "late", 3, NULL), *other = add_vector(opt, "w", 3, NULL);
    OK(talweg_allocate(opt));
    fill_role(late, "grad", NAN);
    fill_role(other, "grad", 1);
    OK(talweg_sit_out(late));
    OK(talweg_step(opt));
    fill_role(late, "grad", 1);
    OK(talweg_step(opt));
    OK(talweg_wait(opt));
    ASSERT_ROLE_IS(late, "param", -0.1, 1e-7);
    ASSERT_ROLE_IS(other, "param", -0.2, 1e-7);
    ck_assert_uint_eq(steps_of(late), 1);
    ck_assert_uint_eq(steps_of(other), 2);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_frozen_tensor_is_unchanged_and_out_of_the_norm)
{
    talweg_optimizer *opt = new_optimizer("adamw lr=0.1 weight_decay=0.1 clip_norm=100");
    talweg_tensor *frozen = add_vector(opt, "frozen", 20, NULL);
    const single model = {opt, add_vector(opt, "w", 2, NULL)};
    OK(talweg_freeze(frozen, true));
    OK(talweg_allocate(opt));
    fill_role(frozen, "param", 1);
    fill_role(frozen, "exp_avg", 2);
    const float ignored[] = {1000, NAN, INFINITY};
    for (size_t i = 0; i < COUNT(ignored); i++) {
        fill_role(frozen, "grad", ignored[i]);
        OK(talweg_sit_out(frozen));
        step_with(model, FLOATS(3, 4));
        ck_assert_double_eq_tol(stats_of(opt).grad_norm, 5, 1e-6);
    }
    ck_assert(talweg_is_frozen(frozen));
    ASSERT_ROLE_IS(frozen, "param", 1, 0);
    ASSERT_ROLE_IS(frozen, "exp_avg", 2, 0);
    ck_assert_uint_eq(steps_of(frozen), 0);

    OK(talweg_freeze(frozen, false));
    fill_role(frozen, "exp_avg", 0);
    fill_role(frozen, "grad", 1);
    OK(talweg_step(opt));
    ASSERT_ROLE_IS(frozen, "param", 0.89, 1e-6);
    talweg_optimizer_destroy(opt);
}
END_TEST

static void assert_rows(talweg_tensor *tensor, const char *role, const float *mask, float live,
                        float masked)
{
    const size_t count = role_size(tensor, role), length = talweg_tensor_shape(tensor)[1];
    float *expected = read_role(tensor, role);
    for (size_t i = 0; i < count; i++)
        expected[i] = mask[i / length] != 0 ? live : masked;
    ASSERT_ROLE(tensor, role, expected, 1e-7);
    free(expected);
}

/* Rows shorter than a vector, across vectors, and of several whole vectors. */
static const size_t row_lengths[] = {1, 3, 17, 48};

START_TEST(masked_rows_keep_parameter_and_state_and_stay_out_of_the_norm)
{
    const float mask[] = {1, 0, 0, 1, 1, 0, 1};
    talweg_optimizer *opt =
        new_optimizer("adamw lr=0.1 weight_decay=1 row_mask=true zero_grad=true clip_norm=99");
    for (size_t i = 0; i < COUNT(row_lengths); i++)
        OK(talweg_add_tensor(
            NULL, opt, &"abcd" [i], 2, (size_t[]) { COUNT(mask), row_lengths[i] }, NULL));
    OK(talweg_allocate(opt));
    for (int step = 0; step < 2; step++) {
        for (size_t i = 0; i < COUNT(row_lengths); i++) {
            talweg_tensor *tensor = talweg_tensor_at(opt, i);
            if (step == 0)
                ASSERT_ROLE_IS(tensor, "row_mask", 1, 0);
            write_role(tensor, "row_mask", mask);
            fill_role(tensor, "param", 1);
            float grad[COUNT(mask) * 48];
            for (size_t k = 0; k < role_size(tensor, "grad"); k++)
                grad[k] = mask[k / row_lengths[i]] != 0 ? 1 : NAN;
            write_role(tensor, "grad", grad);
        }
        OK(talweg_step(opt));
        OK(talweg_wait(opt));
        ck_assert_double_eq_tol(stats_of(opt).grad_norm, sqrt(4 * (1 + 3 + 17 + 48)), 1e-5);
        for (size_t i = 0; i < COUNT(row_lengths); i++) {
            talweg_tensor *tensor = talweg_tensor_at(opt, i);
            assert_rows(tensor, "param", mask, 0.8F, 1);
            assert_rows(tensor, "exp_avg", mask, step == 0 ? 0.1F : 0.19F, 0);
            ASSERT_ROLE_IS(tensor, "grad", 0, 0);
        }
    }
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(bounds_hold_for_the_iterate_and_the_point_ahead)
{
    const single model =
        new_single("nag lr=0.1 lower_bound=0 upper_bound=1", FLOATS(0.05F, 0.15F, 0.95F), 3);
    step_with(model, FLOATS(1, 1, -1));
    ASSERT_ROLE(model.w, "iterate", FLOATS(0, 0.05F, 1), 1e-8);
    ASSERT_ROLE(model.w, "param", FLOATS(0, 0, 1), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(bounds_pull_a_start_inside_and_do_not_hide_a_nan)
{
    const single model =
        new_single("sgd lr=1 lower_bound=-1 upper_bound=2", FLOATS(-5, 5, 0, 0), 4);
    step_with(model, FLOATS(0, 0, NAN, INFINITY));
    REFUSED(talweg_wait(model.opt), TALWEG_NONFINITE, "2 elements");
    ASSERT_ROLE(model.w, "param", FLOATS(-1, 2, 0, 0), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(the_mean_of_a_row_that_was_always_masked_is_its_weights)
{
    const single model = new_single("asgd lr=1 lambd=0 row_mask=true", FLOATS(3, 4), 2);
    write_role(model.w, "row_mask", FLOATS(1, 0));
    step_with(model, FLOATS(1, 1));
    ASSERT_ROLE(model.w, "ax", FLOATS(2, 4), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_test(small, a_tensor_that_sits_out_keeps_its_own_count);
    tcase_add_test(small, a_frozen_tensor_is_unchanged_and_out_of_the_norm);
    tcase_add_test(small, masked_rows_keep_parameter_and_state_and_stay_out_of_the_norm);
    tcase_add_test(small, the_mean_of_a_row_that_was_always_masked_is_its_weights);
    tcase_add_test(small, bounds_hold_for_the_iterate_and_the_point_ahead);
    tcase_add_test(small, bounds_pull_a_start_inside_and_do_not_hide_a_nan);
}
