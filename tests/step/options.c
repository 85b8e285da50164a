/* The options that every rule takes: what is refused, and their table in the manual. */
#include <stdio.h>
#include <stdlib.h>

#include "support/fixture.h"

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

static void print_word(FILE *out, const char *words, int index)
{
    for (; index > 0; index--)
        words = strchr(words, ' ') + 1;
    fprintf(out, "%.*s", (int)strcspn(words, " "), words);
}

static void print_row(FILE *out, talweg_option option)
{
    const char *words = option.kind == TALWEG_BOOLEAN ? "false true" : option.words;
    fprintf(out, "| `%s` | ", option.name);
    if (words && !option.range)
        print_word(out, words, (int)option.initial);
    else if (words && option.initial < 0)
        print_word(out, words, -1 - (int)option.initial);
    else
        fprintf(out, "%g", option.initial);
    fprintf(out, " | %s%s%s", option.kind == TALWEG_INTEGER ? "whole, " : "",
            option.range ? option.range : "", option.range && words ? ", " : "");
    for (; words && *words; words++)
        fputs(*words == ' ' ? ", " : (char[]){*words, 0}, out);
    fprintf(out, " | %s |\n", option.help);
}

/* The caller frees both texts. */
static char *rows_of_the_library(void)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    const talweg_rule no_options_of_its_own = {.name = "any"};
    talweg_option option;
    for (size_t i = 0; talweg_option_at(&option, &no_options_of_its_own, i); i++)
        print_row(out, option);
    fclose(out);
    return text;
}

static char *rows_of_the_manual(void)
{
    char *text, line[512];
    size_t size;
    FILE *out = open_memstream(&text, &size), *page = fopen(TESTS_DIR "/../docs/options.md", "r");
    ck_assert_ptr_nonnull(page);
    while (fgets(line, sizeof line, page))
        if (strncmp(line, "| `", 3) == 0)
            fputs(line, out);
    fclose(page);
    fclose(out);
    return text;
}

START_TEST(the_manual_lists_exactly_the_common_options)
{
    char *library = rows_of_the_library(), *manual = rows_of_the_manual();
    ck_assert_ptr_nonnull(strstr(library, "`clip_norm`"));
    if (strcmp(library, manual) != 0) {
        fputs(library, stderr);
        ck_abort_msg("docs/options.md should have the rows above, in that order");
    }
    free(library);
    free(manual);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *options = add_case(suite, "options", "");
    tcase_add_test(options, options_that_make_no_sense_are_refused_by_name);
    tcase_add_test(options, an_option_of_the_optimizer_is_never_taken_for_one_group);
    tcase_add_test(options, the_manual_lists_exactly_the_common_options);
}
