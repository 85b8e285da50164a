/* Averages of the iterates, and what else stands in the parameters' place for a while. */
#include <math.h>
#include <stdlib.h>

#include "support/fixture.h"

/* For sgd with lr=1. */
static void step_to(single model, float iterate)
{
    step_with(model, FLOATS(read_first(model.w, "param") - iterate));
}

START_TEST(a_moving_average_leaves_the_start_out)
{
    const single model = new_single("sgd lr=1 ema=0.9", FLOATS(7), 1);
    ASSERT_ROLE_IS(model.w, "average", 7, 0);
    step_to(model, 10);
    ASSERT_ROLE_IS(model.w, "average", 10, 0);
    step_to(model, 20);
    ASSERT_ROLE_IS(model.w, "average", 15.26316, 1e-5);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(without_its_correction_it_starts_from_the_weights)
{
    const single model = new_single("sgd lr=1 ema=0.9 ema_correction=false", FLOATS(7), 1);
    step_to(model, 10);
    ASSERT_ROLE_IS(model.w, "average", 7.3, 1e-6);
    OK(talweg_set(model.opt, NULL, "ema", 0));
    step_to(model, 20);
    ASSERT_ROLE_IS(model.w, "average", 20, 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(the_mean_is_the_iterate_until_it_starts)
{
    const single model = new_single("sgd lr=1 mean=true mean_start=3", FLOATS(7), 1);
    const float iterates[] = {100, 50, 10, 20, 60}, means[] = {100, 50, 10, 15, 30};
    for (size_t i = 0; i < COUNT(iterates); i++) {
        step_to(model, iterates[i]);
        ASSERT_ROLE_IS(model.w, "average", means[i], 2e-6);
    }
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_mean_turned_on_during_a_run_starts_with_the_next_step)
{
    const single model = new_single("sgd lr=1", NULL, 1);
    for (int round = 0; round < 2; round++) {
        OK(talweg_set(model.opt, NULL, "mean", false));
        step_to(model, 1000);
        step_to(model, 2000);
        OK(talweg_set(model.opt, NULL, "mean", true));
        step_to(model, 10);
        step_to(model, 20);
        ASSERT_ROLE_IS(model.w, "average", 15, 0);
    }
    const char *spec;
    OK(talweg_get_spec(&spec, model.opt, NULL));
    ck_assert_ptr_nonnull(strstr(spec, "mean_start=7"));
    talweg_optimizer_destroy(model.opt);
}
END_TEST

static single new_trained(const char *spec, size_t count)
{
    uint64_t seed = 1;
    float *values = random_floats(&seed, 4 * count);
    const single model = new_single(spec, values, count);
    for (size_t step = 1; step < 4; step++)
        step_with(model, values + step * count);
    free(values);
    return model;
}

static void assert_same_role(single a, single b, const char *role)
{
    float *actual = read_role(a.w, role), *expected = read_role(b.w, role);
    ASSERT_SAME_BITS(actual, expected, role_size(a.w, role));
    free(actual);
    free(expected);
}

static const struct {
    const char *spec;
    double rounding; /* of the average, in the parameters' format */
} swapped[] = {
    {"sgd lr=0.1 ema=0.9", 0},
    {"sgd lr=0.1 mean=true lookahead=0.5 param_dtype=bf16", 0x1p-8},
};

START_TEST(swapping_the_average_in_and_out_loses_nothing)
{
    const single model = new_trained(swapped[_i].spec, 37);
    const single untouched = new_trained(swapped[_i].spec, 37);
    float *average = read_role(model.w, "average");
    OK(talweg_swap_in_average(model.opt));
    ASSERT_ROLE(model.w, "param", average, swapped[_i].rounding);
    REFUSED(talweg_step(model.opt), TALWEG_INVALID, "talweg_swap_out_average");
    REFUSED(talweg_write(model.w, "param", average, 37), TALWEG_INVALID, "swapped in");
    REFUSED(talweg_swap_in_average(model.opt), TALWEG_INVALID, "swapped in");
    OK(talweg_swap_out_average(model.opt));
    REFUSED(talweg_swap_out_average(model.opt), TALWEG_INVALID, "not swapped in");

    for (size_t i = 0; talweg_role_at(model.w, i); i++)
        assert_same_role(model, untouched, talweg_role_at(model.w, i));
    step_with(model, average);
    step_with(untouched, average);
    assert_same_role(model, untouched, "param");
    free(average);
    talweg_optimizer_destroy(model.opt);
    talweg_optimizer_destroy(untouched.opt);
}
END_TEST

START_TEST(before_any_step_the_swap_shows_the_weights)
{
    const single model = new_single("sgd lr=1", FLOATS(1, 2), 2);
    REFUSED(talweg_swap_in_average(model.opt), TALWEG_INVALID, "ema=");
    OK(talweg_set(model.opt, NULL, "ema", 0.9));
    OK(talweg_swap_in_average(model.opt));
    ASSERT_ROLE(model.w, "param", FLOATS(1, 2), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(the_step_after_an_ascent_starts_from_where_it_began)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1 ema=0.9 zero_grad=true");
    const single model = {opt, add_vector(opt, "w", 2, NULL)};
    talweg_tensor *frozen = add_vector(opt, "frozen", 1, NULL);
    OK(talweg_allocate(opt));
    OK(talweg_freeze(frozen, true));
    fill_role(frozen, "grad", 1e30F);
    write_role(model.w, "param", FLOATS(1e-9F, 1));
    write_role(model.w, "grad", FLOATS(3e20F, -4e20F));

    OK(talweg_ascend(opt, 0.5));
    ASSERT_ROLE(model.w, "param", FLOATS(0.3F, 0.6F), 1e-7);
    ASSERT_ROLE_IS(model.w, "grad", 0, 0);
    ASSERT_ROLE_IS(frozen, "param", 0, 0);
    REFUSED(talweg_ascend(opt, 0.5), TALWEG_INVALID, "talweg_step");
    REFUSED(talweg_add_tensor(NULL, opt, "late", 0, NULL, NULL), TALWEG_INVALID, "talweg_step");
    step_with(model, FLOATS(0, 0.25F));
    ASSERT_ROLE(model.w, "param", FLOATS(1e-9F, 0.75F), 0);
    ck_assert_uint_eq(steps_of(model.w), 1);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(an_ascent_stays_finite_and_in_bounds_and_a_skipped_step_undoes_it)
{
    const single model =
        new_single("sgd lr=0 ema=0.9 skip_nonfinite=true lower_bound=0.75", FLOATS(1, 2), 2);
    const float grads[][2] = {{0, 0}, {NAN, 1}, {INFINITY, 1}, {-3, 4}};
    const float ascended[][2] = {{1, 2}, {1, 2}, {1, 2}, {0.75F, 2.8F}};
    for (size_t i = 0; i < COUNT(grads); i++) {
        write_role(model.w, "grad", grads[i]);
        OK(talweg_ascend(model.opt, 1));
        ASSERT_ROLE(model.w, "param", ascended[i], 3e-7);
        step_with(model, FLOATS(NAN, 0));
        ASSERT_ROLE(model.w, "param", FLOATS(1, 2), 0);
    }
    REFUSED(talweg_ascend(model.opt, -1), TALWEG_INVALID, "radius");
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_test(small, a_moving_average_leaves_the_start_out);
    tcase_add_loop_test(small, swapping_the_average_in_and_out_loses_nothing, 0, COUNT(swapped));
    tcase_add_test(small, the_step_after_an_ascent_starts_from_where_it_began);

    TCase *edges = add_case(suite, "edges", "");
    tcase_add_test(edges, without_its_correction_it_starts_from_the_weights);
    tcase_add_test(edges, the_mean_is_the_iterate_until_it_starts);
    tcase_add_test(edges, a_mean_turned_on_during_a_run_starts_with_the_next_step);
    tcase_add_test(edges, before_any_step_the_swap_shows_the_weights);
    tcase_add_test(edges, an_ascent_stays_finite_and_in_bounds_and_a_skipped_step_undoes_it);
}
