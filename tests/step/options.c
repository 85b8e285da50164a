/* The options that every rule takes: what is refused, and their table in the manual. */
#include <stdlib.h>

#include "support/fixture.h"
#include "support/manual.h"

static const struct {
    const char *options, *cause;
} refusals[] = {
    {"clip_norm=-1", "clip_norm"},
    {"clip_value=-1", "clip_value"},
    {"skip_norm=nan", "skip_norm"},
    {"loss_scale=0", "dynamic"},
    {"micro_batches=0", "micro_batches"},
    {"ema=1", "ema"},
    {"ema=0.9 mean=true", "choose one"},
    {"lower_bound=1 upper_bound=0", "above upper_bound"},
    {"schedule=cosine", "needs total_steps"},
    {"schedule=step", "needs step_size"},
    {"schedule=exponential", "needs gamma"},
    {"gamma=0.5", "no effect with schedule=constant"},
    {"warmup_steps=11 total_steps=10", "more than total_steps"},
    {"schedule=wsd warmup_steps=5 decay_steps=6 total_steps=10", "together"},
    {"warmup_steps=0.1", "whole number"},
};

START_TEST(options_that_make_no_sense_are_refused_by_name)
{
    talweg_optimizer *opt = new_optimizer("sgd");
    for (size_t i = 0; i < COUNT(refusals); i++)
        REFUSED(talweg_configure(opt, NULL, refusals[i].options), TALWEG_INVALID,
                refusals[i].cause);
    const char *spec;
    OK(talweg_get_spec(&spec, opt, NULL));
    ck_assert_str_eq(spec, "sgd");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(an_option_of_the_optimizer_is_never_taken_for_one_group)
{
    talweg_optimizer *opt = new_optimizer("sgd clip_norm=1");
    REFUSED(talweg_add_group(opt, "head", "clip_norm=2"), TALWEG_INVALID, "whole optimizer");
    OK(talweg_add_group(opt, "head", "adam"));
    OK(talweg_set(opt, "default", "clip_norm", 2));
    REFUSED(talweg_set(opt, "head", "clip_norm", 1), TALWEG_INVALID, "whole optimizer");
    OK(talweg_set(opt, "head", "clip_norm", 2));
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(the_manual_lists_exactly_the_common_options)
{
    const talweg_rule no_options_of_its_own = {.name = "any"};
    talweg_option options[64] = {0};
    for (size_t i = 0; talweg_option_at(&options[i], &no_options_of_its_own, i); i++)
        ck_assert_uint_lt(i + 1, COUNT(options));
    char *page = read_manual("options.md");
    assert_lists_options(page, options, "docs/options.md");
    free(page);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *options = add_case(suite, "options", "");
    tcase_add_test(options, options_that_make_no_sense_are_refused_by_name);
    tcase_add_test(options, an_option_of_the_optimizer_is_never_taken_for_one_group);
    tcase_add_test(options, the_manual_lists_exactly_the_common_options);
}
