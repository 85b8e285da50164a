/* What the textbooks promise of these rules, on problems small enough to know the answer. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "rules/suites.h"
#include "support/fixture.h"

enum {
    SIZE = 64
};

/* A function that is a sum over its coordinates. */
typedef double derivative(size_t i, double x);

static void descend(single model, derivative *slope)
{
    float *values = read_role(model.w, "param");
    for (size_t i = 0, count = role_size(model.w, "param"); i < count; i++)
        values[i] = (float)slope(i, values[i]);
    step_with(model, values);
    free(values);
}

static single new_model(const char *spec, double lr, float start, size_t count)
{
    const single model = new_single(spec, NULL, count);
    OK(talweg_set(model.opt, NULL, "lr", lr));
    fill_role(model.w, "param", start);
    return model;
}

static double mean_power(talweg_tensor *tensor, const char *role, double power)
{
    const size_t count = role_size(tensor, role);
    float *values = read_role(tensor, role);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += pow(fabsf(values[i]), power);
    free(values);
    return sum / (double)count;
}

static uint64_t noise_seed = 1;

static double sign_slope(size_t i, double x)
{
    (void)i;
    return (x > 0) - (x < 0);
}

/* The slope of one sample's loss, (|x| + u x) / 2. Their mean is |x| / 2. */
static double sampled_slope(size_t i, double x)
{
    return (sign_slope(i, x) + random_float(&noise_seed)) / 2;
}

/* The mean of |x| over `steps` iterates and SIZE runs, from R = 0.9 with slopes up to L = 1. */
static double mean_distance(derivative *slope, int steps)
{
    const single model = new_model("sgd", 0.9 / sqrt(steps), 0.9F, SIZE);
    double sum = 0;
    for (int step = 0; step < steps; step++) {
        sum += mean_power(model.w, "param", 1);
        descend(model, slope);
    }
    talweg_optimizer_destroy(model.opt);
    return sum / steps;
}

START_TEST(subgradient_descent_comes_within_rl_over_root_t)
{
    for (int steps = 25; steps <= 400; steps *= 4)
        ck_assert_double_le(mean_distance(sign_slope, steps), 0.9 / sqrt(steps));
}
END_TEST

START_TEST(random_minibatches_keep_the_rate)
{
    const double early = mean_distance(sampled_slope, 50) / 2;
    const double late = mean_distance(sampled_slope, 800) / 2;
    ck_assert_double_le(early, 0.9 / sqrt(50));
    ck_assert_double_le(late, 0.9 / sqrt(800));
    ck_assert_double_eq_tol(early / late, 4, 0.6);
}
END_TEST

/* Curvatures from 1 down to 2^-21, so that some coordinate is always slow. */
static double spread_slope(size_t i, double x)
{
    return exp2(-(double)i / 3) * x;
}

/* The largest of f(w) t^2 over 400 steps from a distance of 1. */
static double worst_scaled_gap(const char *spec, bool rising_momentum)
{
    const single model = new_model(spec, 1, 1 / sqrtf(SIZE), SIZE);
    double worst = 0;
    for (int t = 1; t <= 400; t++) {
        if (rising_momentum)
            OK(talweg_set(model.opt, NULL, "momentum", (t - 1.0) / (t + 2)));
        descend(model, spread_slope);
        float *w = read_role(model.w, "iterate");
        double gap = 0;
        for (size_t i = 0; i < SIZE; i++)
            gap += w[i] * spread_slope(i, w[i]) / 2;
        worst = fmax(worst, gap * (t + 1) * (t + 1));
        free(w);
    }
    talweg_optimizer_destroy(model.opt);
    return worst;
}

START_TEST(nesterov_converges_as_one_over_t_squared)
{
    /* The bound is 2 R^2 / (lr (t + 1)^2), which plain descent breaks. */
    ck_assert_double_le(worst_scaled_gap("nag", true), 2);
    ck_assert_double_gt(worst_scaled_gap("sgd", false), 2);
}
END_TEST

/* x^2 / 2 + (y^2 - 1)^2 / 4 has a saddle at the origin, between minima at y = -1 and 1. */
static double saddle_slope(size_t i, double x)
{
    return i == 0 ? x : x * x * x - x;
}

static double noisy_saddle_slope(size_t i, double x)
{
    return saddle_slope(i, x) + 1e-3 * random_float(&noise_seed);
}

START_TEST(only_noise_leaves_a_saddle)
{
    const single model = new_single("sgd lr=0.2", FLOATS(1, 0), 2);
    for (int step = 0; step < 100; step++)
        descend(model, saddle_slope);
    ASSERT_ROLE_IS(model.w, "param", 0, 1e-9);
    for (int step = 0; step < 100; step++)
        descend(model, noisy_saddle_slope);
    float *w = read_role(model.w, "param");
    ASSERT_NEAR(FLOATS(w[0], fabsf(w[1])), FLOATS(0, 1), 2, 1e-3);
    free(w);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

static double noise(size_t i, double x)
{
    (void)i, (void)x;
    return sqrt(3) * random_float(&noise_seed);
}

START_TEST(averaged_momentum_cuts_the_variance_of_updates)
{
    const single model = new_model("sgdm beta1=0.9", 1, 0, 20000);
    for (int step = 0; step < 60; step++) {
        fill_role(model.w, "param", 0);
        descend(model, noise);
    }
    /* The noise has variance 1, and this many samples measure one to 1%. */
    ck_assert_double_eq_tol(mean_power(model.w, "param", 2) / (0.1 / 1.9), 1, 0.03);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

static double condition;

/* Curvatures from 1 to `condition`. */
static double quadratic_slope(size_t i, double x)
{
    return pow(condition, (double)i / (SIZE - 1)) * x;
}

START_TEST(descent_is_stable_below_two_over_the_curvature)
{
    condition = 4;
    const single below = new_model("sgd", 0.49, 1, SIZE), above = new_model("sgd", 0.51, 1, SIZE);
    for (int step = 0; step < 300; step++) {
        descend(below, quadratic_slope);
        descend(above, quadratic_slope);
    }
    ck_assert_double_lt(mean_power(below.w, "param", 1), 1e-6);
    ck_assert_double_gt(mean_power(above.w, "param", 1), 1e3);
    talweg_optimizer_destroy(below.opt);
    talweg_optimizer_destroy(above.opt);
}
END_TEST

static int steps_to_converge(const char *rule, double lr, double momentum)
{
    char spec[64];
    snprintf(spec, sizeof spec, "%s momentum=%.9g", rule, momentum);
    const single model = new_model(spec, lr, 1, SIZE);
    int steps = 0;
    for (; steps < 5000 && mean_power(model.w, "iterate", 1) > 1e-4; steps++)
        descend(model, quadratic_slope);
    talweg_optimizer_destroy(model.opt);
    return steps;
}

START_TEST(momentum_needs_the_root_of_the_condition_number)
{
    double plain[2], heavy_ball[2], nesterov[2];
    for (int i = 0; i < 2; i++) {
        condition = i ? 256 : 16;
        const double root = sqrt(condition), pace = (root - 1) / (root + 1);
        plain[i] = steps_to_converge("sgd", 2 / (condition + 1), 0);
        heavy_ball[i] = steps_to_converge("sgd", pow(2 / (root + 1), 2), pace * pace);
        nesterov[i] = steps_to_converge("nag", 1 / condition, pace);
    }
    /* The exponent of the condition number in the count of steps. */
    ck_assert_double_eq_tol(log(plain[1] / plain[0]) / log(16), 1, 0.1);
    ck_assert_double_eq_tol(log(heavy_ball[1] / heavy_ball[0]) / log(16), 0.5, 0.1);
    ck_assert_double_eq_tol(log(nesterov[1] / nesterov[0]) / log(16), 0.5, 0.1);
}
END_TEST

/* The size of step `t` under a constant gradient, at a rate of 1. */
static float step_size_at(const char *spec, int t)
{
    const single model = new_model(spec, 1, 0, 1);
    fill_role(model.w, "grad", 3);
    for (int step = 1; step < t; step++)
        OK(talweg_step(model.opt));
    fill_role(model.w, "param", 0);
    OK(talweg_step(model.opt));
    const float size = -read_first(model.w, "param");
    talweg_optimizer_destroy(model.opt);
    return size;
}

START_TEST(adagrad_slows_down_and_rmsprop_does_not)
{
    for (int t = 100; t <= 1600; t *= 4) {
        ck_assert_double_eq_tol(step_size_at("adagrad", t) * sqrt(t), 1, 1e-6);
        ck_assert_double_eq_tol(step_size_at("rmsprop alpha=0.8", t), 1, 1e-6);
    }
}
END_TEST

/* The gradients 4, -1, -1 repeat, so that the best point of [-1, 1] is -1. */
static float end_of_reddis_example(const char *rule)
{
    char spec[160];
    snprintf(spec, sizeof spec,
             "%s lr=0.5 beta1=0 beta2=%.9g schedule=inverse_sqrt lower_bound=-1 upper_bound=1",
             rule, 1.0 / 17);
    const single model = new_single(spec, NULL, 1);
    for (int step = 0; step < 1500; step++)
        step_with(model, FLOATS(step % 3 == 0 ? 4 : -1));
    const float end = read_first(model.w, "param");
    talweg_optimizer_destroy(model.opt);
    return end;
}

START_TEST(amsgrad_converges_where_adam_fails)
{
    ck_assert_float_gt(end_of_reddis_example("adam"), 0.95);
    ck_assert_float_lt(end_of_reddis_example("amsgrad"), -0.95);
}
END_TEST

void add_theory_tests(Suite *suite)
{
    TCase *tests = add_case(suite, "theory", NULL);
    tcase_add_test(tests, subgradient_descent_comes_within_rl_over_root_t);
    tcase_add_test(tests, random_minibatches_keep_the_rate);
    tcase_add_test(tests, nesterov_converges_as_one_over_t_squared);
    tcase_add_test(tests, only_noise_leaves_a_saddle);
    tcase_add_test(tests, averaged_momentum_cuts_the_variance_of_updates);
    tcase_add_test(tests, descent_is_stable_below_two_over_the_curvature);
    tcase_add_test(tests, momentum_needs_the_root_of_the_condition_number);
    tcase_add_test(tests, adagrad_slows_down_and_rmsprop_does_not);
    tcase_add_test(tests, amsgrad_converges_where_adam_fails);
}
