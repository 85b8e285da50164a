/* Groups, what they inherit, and changing their options. */
#include <math.h>

#include "parts.h"

START_TEST(a_group_starts_from_the_default_and_then_goes_its_own_way)
{
    talweg_optimizer *opt = new_optimizer("adamw lr=0.1 beta1=0.8");
    OK(talweg_add_group(opt, "biases", "weight_decay=0"));
    OK(talweg_add_group(opt, "plain", NULL));
    ck_assert_double_eq(option_of(opt, "biases", "beta1"), 0.8);
    ck_assert_double_eq(option_of(opt, "biases", "weight_decay"), 0);
    ck_assert_double_eq(option_of(opt, "plain", "weight_decay"), 0.01);

    OK(talweg_set(opt, "default", "LR", 0.2));
    ck_assert_double_eq(option_of(opt, NULL, "lr"), 0.2);
    ck_assert_double_eq(option_of(opt, "biases", "lr"), 0.1);
    OK(talweg_set(opt, NULL, "lr", 0.3));
    ck_assert_double_eq(option_of(opt, "biases", "lr"), 0.3);

    ck_assert_str_eq(talweg_group_at(opt, 0), "default");
    ck_assert_str_eq(talweg_group_at(opt, 2), "plain");
    ck_assert_ptr_null(talweg_group_at(opt, 3));
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(another_rule_brings_its_own_rate_and_defaults)
{
    talweg_optimizer *opt = new_optimizer("adamw lr=0.1 clip_value=5");
    OK(talweg_add_group(opt, "head", "RMSProp alpha=0.5"));
    ck_assert_double_eq(option_of(opt, "head", "lr"), 0.01);
    ck_assert_double_eq(option_of(opt, "head", "weight_decay"), 0);
    ck_assert_double_eq(option_of(opt, "head", "clip_value"), 5);

    OK(talweg_set(opt, NULL, "alpha", 0.25));
    ck_assert_double_eq(option_of(opt, "head", "alpha"), 0.25);
    REFUSED(talweg_set(opt, "head", "beta1", 0.5), TALWEG_INVALID, "rmsprop: unknown option");
    REFUSED(talweg_set(opt, NULL, "rho", 0.5), TALWEG_INVALID, "unknown option \"rho\"");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(each_tensor_steps_by_its_own_groups_rule_and_rate)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5");
    OK(talweg_add_group(opt, "slow", "lr=0.125"));
    OK(talweg_add_group(opt, "adaptive", "adam lr=0.25"));
    talweg_tensor *tensors[] = {add_vector(opt, "a", 5, "slow"),
                                add_vector(opt, "b", 5, "adaptive"), add_vector(opt, "c", 5, NULL)};
    OK(talweg_allocate(opt));
    for (size_t i = 0; i < COUNT(tensors); i++)
        fill_role(tensors[i], "grad", 2);
    OK(talweg_step(opt));
    OK(talweg_set(opt, "slow", "lr", 1));
    OK(talweg_step(opt));
    ASSERT_ROLE_IS(tensors[0], "param", -2.25, 0);
    ASSERT_ROLE_IS(tensors[1], "param", -0.5, 1e-6);
    ASSERT_ROLE_IS(tensors[2], "param", -2, 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(options_of_the_whole_optimizer_are_not_a_groups_to_change)
{
    talweg_optimizer *opt = new_optimizer("sgd");
    REFUSED(talweg_add_group(opt, "g", "clip_norm=1"), TALWEG_INVALID, "whole optimizer");
    OK(talweg_add_group(opt, "g", ""));
    OK(talweg_set(opt, "default", "clip_norm", 2));
    ck_assert_double_eq(option_of(opt, "g", "clip_norm"), 2);
    REFUSED(talweg_set(opt, "g", "clip_norm", INFINITY), TALWEG_INVALID, "whole optimizer");
    OK(talweg_set(opt, "g", "clip_norm", 2));
    talweg_optimizer_destroy(opt);
}
END_TEST

static void assert_same_options(talweg_optimizer *opt, const char *group, const char *twin,
                                const char *rule_name)
{
    const talweg_rule *rule = talweg_rule_at(NULL, 0);
    for (size_t i = 1; strcmp(rule->name, rule_name) != 0; i++)
        rule = talweg_rule_at(NULL, i);
    talweg_option option;
    for (size_t i = 0; talweg_option_at(&option, rule, i); i++)
        ck_assert_msg(option_of(opt, group, option.name) == option_of(opt, twin, option.name),
                      "%s differs in %s", option.name, spec_of(opt, group));
}

START_TEST(a_groups_spec_recreates_it_after_the_default_has_moved_on)
{
    talweg_optimizer *opt = new_optimizer("adamw");
    OK(talweg_add_group(opt, "same", "beta2=0.9"));
    OK(talweg_add_group(opt, "other", "nag ema=0.5"));
    OK(talweg_configure(opt, "default",
                        "lr=0.5 amsgrad=true mean=true schedule=cosine total_steps=9 "
                        "end_factor=0.5 clip_norm=3"));
    OK(talweg_add_group(opt, "same again", spec_of(opt, "same")));
    OK(talweg_add_group(opt, "other again", spec_of(opt, "other")));
    assert_same_options(opt, "same", "same again", "adamw");
    assert_same_options(opt, "other", "other again", "nag");

    OK(talweg_configure(opt, "same", spec_of(opt, NULL)));
    ck_assert_double_eq(option_of(opt, "same", "total_steps"), 9);
    REFUSED(talweg_configure(opt, "same", "sgd lr=1"), TALWEG_INVALID, "cannot change its rule");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_refused_change_leaves_every_group_as_it_was)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5");
    OK(talweg_add_group(opt, "boxed", "upper_bound=1"));
    add_vector(opt, "w", 1, "boxed");

    REFUSED(talweg_configure(opt, NULL, "lr=1 momentum=-1"), TALWEG_INVALID, "momentum");
    REFUSED(talweg_set(opt, NULL, "lower_bound", 2), TALWEG_INVALID, "above upper_bound");
    REFUSED(talweg_configure(opt, NULL, "state_dtype=bf16"), TALWEG_INVALID, "has tensors");
    REFUSED(talweg_set(opt, NULL, "lr", NAN), TALWEG_INVALID, "lr cannot be");
    REFUSED(talweg_set(opt, NULL, "nesterov", 2), TALWEG_INVALID, "false or true");
    REFUSED(talweg_set(opt, "Boxed", "lr", 1), TALWEG_INVALID, "(groups: default, boxed)");
    REFUSED(talweg_add_group(opt, "boxed", "lr=1"), TALWEG_INVALID, "already");
    REFUSED(talweg_add_group(opt, "", NULL), TALWEG_INVALID, "1 to 1023 bytes");
    REFUSED(talweg_add_group(opt, "new", "lr=-1"), TALWEG_INVALID, "lr cannot be");
    REFUSED(talweg_add_group(opt, "new", "adma"), TALWEG_INVALID, "unknown rule");

    ck_assert_str_eq(spec_of(opt, NULL), "sgd lr=0.5");
    ck_assert_str_eq(spec_of(opt, "boxed"), "sgd lr=0.5 upper_bound=1");
    ck_assert_ptr_null(talweg_group_at(opt, 2));
    talweg_optimizer_destroy(opt);
}
END_TEST

void add_group_tests(Suite *suite)
{
    TCase *groups = add_case(suite, "groups", "small");
    tcase_add_test(groups, a_group_starts_from_the_default_and_then_goes_its_own_way);
    tcase_add_test(groups, another_rule_brings_its_own_rate_and_defaults);
    tcase_add_test(groups, each_tensor_steps_by_its_own_groups_rule_and_rate);
    tcase_add_test(groups, options_of_the_whole_optimizer_are_not_a_groups_to_change);
    tcase_add_test(groups, a_groups_spec_recreates_it_after_the_default_has_moved_on);
    tcase_add_test(groups, a_refused_change_leaves_every_group_as_it_was);
}
