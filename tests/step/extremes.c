/* Arithmetic at the extremes that ordinary runs reach. */
#include <math.h>
#include <stdlib.h>

#include "reference/reference.h"
#include "support/fixture.h"

enum {
    SIDE = 16,
    SIZE = SIDE * SIDE
};

static single new_matrix(const char *spec)
{
    single model = {new_optimizer(spec)};
    OK(talweg_add_tensor(&model.w, model.opt, "w", 2, (size_t[]){SIDE, SIDE}, NULL));
    OK(talweg_allocate(model.opt));
    return model;
}

/* The last of `steps` gradients of this size is a tenth as large. Each starts from weights of 1. */
static float *last_update(const char *spec, float size, int steps)
{
    const single model = new_matrix(spec);
    uint64_t seed = 1;
    for (int step = 1; step <= steps; step++) {
        float grad[SIZE];
        for (size_t i = 0; i < SIZE; i++)
            grad[i] = random_float(&seed) * size * (step == steps ? 0.1F : 1);
        fill_role(model.w, "param", 1);
        step_with(model, grad);
    }
    float *weights = read_role(model.w, "param");
    OK(talweg_optimizer_destroy(model.opt));
    return weights;
}

START_TEST(adafactor_and_muon_do_not_mind_the_size_of_the_gradient)
{
    const char *spec = _i ? "muon lr=0.1 weight_decay=0" : "adafactor lr=0.1";
    float *at_one = last_update(spec, 1, _i ? 1 : 50);
    float *tiny = last_update(spec, _i ? 1e-9F : 1e-5F, _i ? 1 : 50);
    ASSERT_NEAR(tiny, at_one, SIZE, 1e-5);
    double squares = 0;
    for (size_t i = 0; i < SIZE; i++)
        squares += pow((tiny[i] - 1) / 0.1, 2);
    /* An orthogonal matrix has a mean square of 1 / SIDE, which five iterations come near. */
    ck_assert_double_eq_tol(sqrt(squares / SIZE), _i ? 0.23 : 0.105, _i ? 0.04 : 0.01);
    free(at_one);
    free(tiny);
}
END_TEST

static double mean_of(talweg_tensor *tensor, const char *role)
{
    float *values = read_role(tensor, role);
    double sum = 0;
    for (size_t i = 0; i < SIZE; i++)
        sum += values[i];
    free(values);
    return sum / SIZE;
}

static void take_steps(talweg_optimizer *opt, int count)
{
    for (int i = 0; i < count; i++)
        talweg_step(opt);
    OK(talweg_wait(opt));
}

START_TEST(a_slow_moving_average_arrives)
{
    const single model = new_matrix("sgd ema=0.9999 ema_correction=false");
    fill_role(model.w, "param", 1.0005F);
    fill_role(model.w, "average", 1);
    take_steps(model.opt, 20000);
    ck_assert_double_eq_tol(mean_of(model.w, "average"), 1.0005 - 0.0005 * exp(-2), 2e-6);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(a_mean_over_a_million_steps_still_moves)
{
    const single model = new_matrix(_i ? "asgd lambd=0 t0=0" : "sgd mean=true");
    const char *mean = _i ? "ax" : "average";
    OK(talweg_set_steps(model.w, 1000000));
    take_steps(model.opt, 1);
    fill_role(model.w, "param", 1.04F);
    fill_role(model.w, mean, 1);
    take_steps(model.opt, 2000);
    ck_assert_double_eq_tol(mean_of(model.w, mean), 1 + 0.04 * 2000 / 1002000, 1e-6);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(a_gradient_whose_square_overflows_takes_its_step)
{
    static const char *const rules[] = {"adam",     "nadam",     "radam",    "rmsprop",
                                        "adadelta", "adabelief", "ademamix", "schedule_free_adamw",
                                        "lamb",     "adafactor"};
    plain_tensor plain;
    ck_assert(plain_create(&plain, rule_named(rules[_i]), SIDE, SIDE));
    const single model = new_matrix(rules[_i]);
    float grad[SIZE] = {3e19F};
    plain.grad[0] = grad[0];
    step_with(model, grad);
    plain_step(&plain);
    ck_assert(plain.param[0] < 0);
    ck_assert_double_eq_tol(read_first(model.w, "param") / plain.param[0], 1, 1e-5);
    OK(talweg_optimizer_destroy(model.opt));
    plain_destroy(&plain);
}
END_TEST

START_TEST(one_sparse_index_a_million_times_is_summed_well)
{
    enum {
        REPEATS = 1000000
    };
    const single model = new_single("sgd lr=1 sparse=true", NULL, 2);
    int32_t *rows = calloc(REPEATS, sizeof *rows);
    float *values = calloc(REPEATS, sizeof *values);
    ck_assert(rows && values);
    for (size_t i = 0; i < REPEATS; i++)
        values[i] = 0.1F;
    const talweg_view indices = {new_buffer(rows, REPEATS * sizeof *rows)};
    const talweg_view gradients = {new_buffer(values, REPEATS * sizeof *values)};
    OK(talweg_set_rows(model.w, indices, gradients, REPEATS));
    OK(talweg_step(model.opt));
    ASSERT_ROLE(model.w, "param", FLOATS(-1e5F, 0), 1e5 * 1e-6);
    OK(talweg_optimizer_destroy(model.opt));
    clReleaseMemObject(indices.buffer);
    clReleaseMemObject(gradients.buffer);
    free(rows);
    free(values);
}
END_TEST

START_TEST(an_inherited_decay_stays_decoupled)
{
    talweg_optimizer *opt = new_optimizer("adamw weight_decay=0.1");
    const char *spec;
    OK(talweg_add_group(opt, "inherits", "sgd"));
    OK(talweg_get_spec(&spec, opt, "inherits"));
    OK(talweg_add_group(opt, "inherits again", spec));
    OK(talweg_add_group(opt, "own", "sgd weight_decay=0.01"));
    OK(talweg_get_spec(&spec, opt, "own"));
    OK(talweg_add_group(opt, "own again", spec));
    for (size_t group = 1; group <= 4; group++) {
        double decoupled;
        OK(talweg_get(&decoupled, opt, talweg_group_at(opt, group), "decoupled_weight_decay"));
        ck_assert_double_eq(decoupled, group <= 2);
    }
    OK(talweg_optimizer_destroy(opt));
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_case(suite, "extremes", NULL);
    tcase_add_loop_test(tests, adafactor_and_muon_do_not_mind_the_size_of_the_gradient, 0, 2);
    tcase_add_test(tests, a_slow_moving_average_arrives);
    tcase_add_loop_test(tests, a_mean_over_a_million_steps_still_moves, 0, 2);
    tcase_add_loop_test(tests, a_gradient_whose_square_overflows_takes_its_step, 0, 10);
    tcase_add_test(tests, one_sparse_index_a_million_times_is_summed_well);
    tcase_add_test(tests, an_inherited_decay_stays_decoupled);
}
