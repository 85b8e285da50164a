/* Each schedule, as the device applies it and as the statistics report it. */
#include <math.h>

#include "support/fixture.h"

enum {
    STEPS = 12
};

typedef struct {
    const char *options;
    double factors[STEPS];
} course;

/* clang-format off */
static const course courses[] = {
    /* The first ten of each are from PyTorch 2.10's StepLR, ExponentialLR, LinearLR,
     * CosineAnnealingLR, CosineAnnealingWarmRestarts, OneCycleLR and SequentialLR. */
    {"schedule=step step_size=3 gamma=0.5",
     {1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.125, 0.125, 0.125}},
    {"schedule=exponential gamma=0.9",
     {1, 0.9, 0.81, 0.729, 0.6561, 0.59049, 0.531441, 0.4782969, 0.4304672, 0.3874205, 0.3486784,
      0.3138106}},
    {"schedule=linear total_steps=8 end_factor=0.2",
     {1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.2, 0.2, 0.2}},
    {"schedule=cosine total_steps=10 end_factor=0.1",
     {1, 0.9779754, 0.9140576, 0.8145034, 0.6890576, 0.55, 0.4109424, 0.2854966, 0.1859424,
      0.1220246, 0.1, 0.1}},
    {"schedule=cosine restart_steps=4",
     {1, 0.8535534, 0.5, 0.1464466, 1, 0.8535534, 0.5, 0.1464466, 1, 0.8535534, 0.5, 0.1464466}},
    {"schedule=cosine restart_steps=2 restart_growth=2 end_factor=0.1",
     {1, 0.55, 1, 0.8681981, 0.55, 0.2318019, 1, 0.9657458, 0.8681981, 0.7222075, 0.55, 0.3777925}},
    {"schedule=one_cycle total_steps=10",
     {0.04, 0.52, 1, 0.9504846, 0.8117457, 0.611262, 0.388742, 0.1882583, 0.04951937, 4e-6, 4e-6,
      4e-6}},
    {"schedule=one_cycle total_steps=10 pct_start=0.45 div_factor=4 final_div_factor=10",
     {0.25, 0.3911913, 0.7084454, 0.9628633, 0.9802528, 0.8317446, 0.5818785, 0.3099852, 0.1023889,
      0.025, 0.025, 0.025}},
    {"schedule=cosine warmup_steps=4 total_steps=10",
     {0.25, 0.5, 0.75, 1, 1, 0.9330127, 0.75, 0.5, 0.25, 0.0669873, 0, 0}},

    /* From their formulas. */
    {"warmup_steps=0", {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}},
    {"warmup_steps=5", {0.2, 0.4, 0.6, 0.8, 1, 1, 1, 1, 1, 1, 1, 1}},
    {"schedule=inverse_sqrt",
     {1, 0.7071068, 0.5773503, 0.5, 0.4472136, 0.4082483, 0.3779645, 0.3535534, 0.3333333,
      0.3162278, 0.3015113, 0.2886751}},
    {"schedule=wsd warmup_steps=2 total_steps=10 decay_steps=4 end_factor=0.2",
     {0.5, 1, 1, 1, 1, 1, 1, 0.8, 0.6, 0.4, 0.2, 0.2}},
    {"schedule=wsd total_steps=11", {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0.5, 0}},

    /* The last rate holds past the end. */
    {"schedule=inverse_sqrt warmup_steps=4 total_steps=9",
     {0.25, 0.5, 0.75, 1, 0.8944272, 0.8164966, 0.7559289, 0.7071068, 0.6666667, 0.6666667,
      0.6666667, 0.6666667}},
    {"schedule=step step_size=3 gamma=0.5 total_steps=6",
     {1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5}},
    {"schedule=exponential gamma=0.5 warmup_steps=1 total_steps=4",
     {1, 1, 0.5, 0.25, 0.25, 0.25, 0.25, 0.25, 0.25, 0.25, 0.25, 0.25}},
    {"schedule=cosine restart_steps=3 total_steps=6",
     {1, 0.75, 0.25, 1, 0.75, 0.25, 0.25, 0.25, 0.25, 0.25, 0.25, 0.25}},
    {"schedule=one_cycle total_steps=3 pct_start=1 div_factor=2",
     {0.5, 0.75, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}},
};
/* clang-format on */

/* Under sgd from 0, a gradient of -1 leaves the rate in the parameter. */
static void step_from_zero(talweg_optimizer *opt)
{
    for (size_t i = 0; talweg_tensor_at(opt, i); i++) {
        fill_role(talweg_tensor_at(opt, i), "param", 0);
        fill_role(talweg_tensor_at(opt, i), "grad", -1);
    }
    OK(talweg_step(opt));
}

static void assert_rate(talweg_optimizer *opt, const char *name, double expected, int step)
{
    talweg_tensor *tensor;
    OK(talweg_find_tensor(&tensor, opt, name));
    talweg_stats stats;
    OK(talweg_stats_read(&stats, opt, name));
    const double applied = read_first(tensor, "param"), tolerance = 1e-6 * expected;
    ck_assert_msg(fabs(applied - expected) <= tolerance && fabs(stats.lr - expected) <= tolerance,
                  "%s, step %d: applied %.9g and reported %.9g, not %.9g", name, step, applied,
                  stats.lr, expected);
}

/* A group and a tensor, both named after the options. */
static void add_scheduled(talweg_optimizer *opt, const char *options)
{
    OK(talweg_add_group(opt, options, options));
    add_vector(opt, options, 1, options);
}

START_TEST(each_group_follows_its_own_schedule)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.3");
    for (size_t i = 0; i < COUNT(courses); i++)
        add_scheduled(opt, courses[i].options);
    OK(talweg_allocate(opt));
    for (int step = 0; step < STEPS; step++) {
        step_from_zero(opt);
        for (size_t i = 0; i < COUNT(courses); i++)
            assert_rate(opt, courses[i].options, 0.3 * courses[i].factors[step], step + 1);
    }
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_warm_up_of_all_the_steps_ends_at_the_full_rate)
{
    const char *const kinds[] = {"schedule=constant",
                                 "schedule=step step_size=1",
                                 "schedule=exponential gamma=0.5",
                                 "schedule=linear",
                                 "schedule=cosine",
                                 "schedule=cosine restart_steps=2",
                                 "schedule=inverse_sqrt",
                                 "schedule=wsd",
                                 "schedule=one_cycle"};
    talweg_optimizer *opt = new_optimizer("sgd lr=1 warmup_steps=2 total_steps=2");
    for (size_t i = 0; i < COUNT(kinds); i++)
        add_scheduled(opt, kinds[i]);
    OK(talweg_allocate(opt));
    for (int step = 1; step <= 5; step++) {
        step_from_zero(opt);
        for (size_t i = 0; i < COUNT(kinds); i++)
            assert_rate(opt, kinds[i], step == 1 ? 0.5 : 1, step);
    }
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(warm_up_ends_at_each_groups_own_rate)
{
    talweg_optimizer *opt = new_optimizer("sgd warmup_steps=3");
    add_scheduled(opt, "lr=0.1");
    add_scheduled(opt, "lr=0.01");
    OK(talweg_allocate(opt));
    for (int step = 1; step <= 4; step++) {
        step_from_zero(opt);
        assert_rate(opt, "lr=0.1", 0.1 * fmin(step / 3.0, 1), step);
        assert_rate(opt, "lr=0.01", 0.01 * fmin(step / 3.0, 1), step);
    }
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(the_smallest_rates_of_a_long_cosine_are_accurate)
{
    const char *const cosine = "schedule=cosine total_steps=3000";
    talweg_optimizer *opt = new_optimizer("sgd lr=1");
    add_scheduled(opt, cosine);
    OK(talweg_allocate(opt));
    for (int step = 1; step < 3000; step++)
        OK(talweg_step(opt));
    step_from_zero(opt);
    assert_rate(opt, cosine, (1 + cos(M_PI * 2999 / 3000)) / 2, 3000);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_rate_set_between_queued_steps_holds_for_its_own_step)
{
    const single model = new_single("sgd warmup_steps=2", NULL, 1);
    fill_role(model.w, "grad", -1);
    for (int digit = 0; digit < 4; digit++) {
        OK(talweg_set(model.opt, NULL, "lr", pow(10, digit)));
        OK(talweg_step(model.opt));
    }
    ASSERT_ROLE_IS(model.w, "param", 1110.5, 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_test(small, warm_up_ends_at_each_groups_own_rate);
    tcase_add_test(small, a_rate_set_between_queued_steps_holds_for_its_own_step);

    TCase *shapes = add_case(suite, "shapes", "");
    tcase_add_test(shapes, each_group_follows_its_own_schedule);
    tcase_add_test(shapes, a_warm_up_of_all_the_steps_ends_at_the_full_rate);
    tcase_add_test(shapes, the_smallest_rates_of_a_long_cosine_are_accurate);
}
