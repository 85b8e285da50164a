/* The accuracies on Fashion-MNIST that docs/training-example.md gives. */
#include <stdio.h>

#include "fixture.h"

START_TEST(the_defaults_reach_86_percent)
{
    ck_assert_double_ge(train_result("--json", "test_accuracy"), 0.86);
}
END_TEST

static const char *const classics[] = {
    "sgd lr=0.1",
    "sgd lr=0.05 momentum=0.9",
    "sgd lr=0.05 momentum=0.9 nesterov=true",
    "sgdm lr=0.3",
    "nag lr=0.05",
    "adagrad lr=0.03",
    "adadelta lr=0.5",
    "rmsprop lr=5e-4",
    "rmsprop lr=2e-4 momentum=0.9",
    "adamw lr=1e-3",
    "amsgrad lr=1e-3",
    "nadam lr=2e-3",
};

START_TEST(each_classic_rule_reaches_83_percent)
{
    char arguments[256];
    snprintf(arguments, sizeof arguments, "--json --optimizer '%s'", classics[_i]);
    ck_assert_double_ge(train_result(arguments, "test_accuracy"), 0.83);
}
END_TEST

static double mean_accuracy(const char *formats)
{
    double sum = 0;
    for (int seed = 1; seed <= 3; seed++) {
        char arguments[256];
        snprintf(arguments, sizeof arguments,
                 "--json --epochs 2 --seed %d --optimizer 'adamw schedule=cosine %s'", seed,
                 formats);
        sum += train_result(arguments, "test_accuracy");
    }
    return sum / 3;
}

START_TEST(narrow_formats_stay_within_half_a_point_of_fp32)
{
    static const char *const formats[] = {
        "param_dtype=bf16 grad_dtype=bf16",
        "param_dtype=bf16 grad_dtype=bf16 master=none",
        "param_dtype=f16 grad_dtype=f16 loss_scale=dynamic",
        "state_dtype=bf16",
        "state_dtype=q8",
        "param_dtype=bf16 grad_dtype=bf16 state_dtype=q8 master=none",
    };
    const double fp32 = mean_accuracy("");
    for (size_t i = 0; i < COUNT(formats); i++) {
        const double narrow = mean_accuracy(formats[i]);
        ck_assert_msg(narrow > fp32 - 0.005, "%s: %g against %g", formats[i], narrow, fp32);
    }
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_test(add_case(suite, "defaults", ""), the_defaults_reach_86_percent);
    TCase *sweeps = add_case(suite, "sweeps", "large");
    tcase_add_loop_test(sweeps, each_classic_rule_reaches_83_percent, 0, COUNT(classics));
    tcase_add_test(sweeps, narrow_formats_stay_within_half_a_point_of_fp32);
}
