/* Prodigy's one estimate for all tensors. agreement.c holds its arithmetic. */
#include <math.h>
#include <stdlib.h>

#include "support/fixture.h"

/* The gradient of (w - target)^2 / 2, times `steepness`. */
static void write_slope(talweg_tensor *tensor, float target, float steepness)
{
    float *values = read_role(tensor, "param");
    for (size_t i = 0; i < role_size(tensor, "param"); i++)
        values[i] = steepness * (values[i] - target);
    write_role(tensor, "grad", values);
    free(values);
}

static void descend(talweg_optimizer *opt, int steps, float target, float steepness)
{
    for (int step = 0; step < steps; step++) {
        for (size_t i = 0; talweg_tensor_at(opt, i); i++)
            write_slope(talweg_tensor_at(opt, i), target, steepness);
        OK(talweg_step(opt));
    }
}

START_TEST(it_finds_a_minimum_near_or_far_with_no_rate_given)
{
    const float target = FLOATS(1e-3F, 1, 1e4F)[_i], steepness = FLOATS(1e6F, 1e-4F, 1)[_i];
    const single model = new_single("prodigy schedule=cosine total_steps=300", NULL, 3);
    descend(model.opt, 300, target, steepness);
    OK(talweg_wait(model.opt));
    ASSERT_ROLE_IS(model.w, "param", target, 1e-3 * target);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

/* Alone, the shallow tensor would reach another d. */
START_TEST(tensors_in_other_groups_and_banks_share_the_estimate_and_other_rules_stay_out)
{
    const char *const spec = "prodigy d0=0.01 clip_norm=1e9";
    const single joined = new_single(spec, NULL, 2);
    talweg_optimizer *opt = new_optimizer(spec);
    OK(talweg_add_group(opt, "other", "weight_decay=0"));
    OK(talweg_add_group(opt, "plain", "sgd"));
    talweg_tensor *steep = add_vector(opt, "steep", 1, NULL);
    talweg_tensor *plain = add_vector(opt, "plain", 1, "plain");
    OK(talweg_allocate(opt));
    talweg_tensor *shallow = add_vector(opt, "shallow", 1, "other");
    OK(talweg_allocate(opt));
    fill_role(plain, "grad", 100);
    for (int step = 0; step < 6; step++) {
        const float grad[] = {step < 4 ? 8 : -8, 1};
        step_with(joined, grad);
        write_role(steep, "grad", &grad[0]);
        write_role(shallow, "grad", &grad[1]);
        OK(talweg_step(opt));
    }
    const float d = read_first(joined.w, "d");
    ck_assert_float_gt(d, 0.02F);
    ASSERT_ROLE_IS(steep, "d", d, 1e-6 * d);
    ASSERT_ROLE_IS(shallow, "d", d, 1e-6 * d);
    OK(talweg_optimizer_destroy(joined.opt));
    OK(talweg_optimizer_destroy(opt));
}
END_TEST

START_TEST(a_tensor_that_is_thawed_or_added_later_starts_at_the_runs_estimate)
{
    talweg_optimizer *opt = new_optimizer("prodigy");
    talweg_tensor *frozen = add_vector(opt, "frozen", 2, NULL), *w = add_vector(opt, "w", 2, NULL);
    OK(talweg_freeze(frozen, true));
    OK(talweg_allocate(opt));
    descend(opt, 12, 1, 1);
    OK(talweg_freeze(frozen, false));
    talweg_tensor *late = add_vector(opt, "late", 2, NULL);
    OK(talweg_allocate(opt));
    const float d = read_first(w, "d");
    ck_assert_float_gt(d, 1e-4F);
    descend(opt, 1, 1, 1);
    /* The first moments of a gradient of 1 are 0.1 and 0.001. */
    ASSERT_ROLE_IS(frozen, "param", d * 0.1 / sqrt(0.001), 1e-5 * d);
    ASSERT_ROLE_IS(late, "param", d * 0.1 / sqrt(0.001), 1e-5 * d);
    ASSERT_ROLE_IS(late, "d", read_first(w, "d"), 0);
    OK(talweg_optimizer_destroy(opt));
}
END_TEST

START_TEST(a_gradient_that_is_held_back_or_skipped_leaves_the_estimate_alone)
{
    const char *spec = _i ? "prodigy d0=0.01 skip_nonfinite=true" : "prodigy d0=0.01";
    const single clean = new_single(spec, NULL, 2), spoiled = new_single(spec, NULL, 2);
    for (int step = 0; step < 3; step++) {
        step_with(clean, FLOATS(1, 0));
        step_with(spoiled, FLOATS(1, _i ? 0 : FLOATS(NAN, 1e30F, -INFINITY)[step]));
        if (_i)
            step_with(spoiled, FLOATS(1, NAN));
    }
    ck_assert_float_gt(read_first(clean.w, "d"), 0.01F);
    ASSERT_ROLE_IS(spoiled.w, "d", read_first(clean.w, "d"), 0);
    talweg_optimizer_destroy(clean.opt);
    talweg_optimizer_destroy(spoiled.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_loop_test(add_case(suite, "guard", "small"),
                        a_gradient_that_is_held_back_or_skipped_leaves_the_estimate_alone, 0, 2);
    TCase *tests = add_case(suite, "estimate", NULL);
    tcase_add_loop_test(tests, it_finds_a_minimum_near_or_far_with_no_rate_given, 0, 3);
    tcase_add_test(tests,
                   tensors_in_other_groups_and_banks_share_the_estimate_and_other_rules_stay_out);
    tcase_add_test(tests, a_tensor_that_is_thawed_or_added_later_starts_at_the_runs_estimate);
}
