/* The accuracies on Fashion-MNIST that docs/training-example.md gives. */
#include <stdio.h>

#include "fixture.h"

START_TEST(the_defaults_reach_86_percent)
{
    ck_assert_double_ge(train_result("--json", "test_accuracy"), 0.86);
}
END_TEST

/* Reads on to the manual's next row "| `SPEC` | `FLAGS` | ..." for `rule`. FLAGS may be absent. */
static bool next_recipe(char *arguments, size_t size, FILE *page, const char *rule)
{
    for (char line[512]; fgets(line, sizeof line, page);) {
        char spec[128], flags[128] = "";
        if (sscanf(line, "| `%127[^`]` | `%127[^`]`", spec, flags) > 0 &&
            strcspn(spec, " ") == strlen(rule) && strncmp(spec, rule, strlen(rule)) == 0)
            return snprintf(arguments, size, "--json --optimizer '%s' %s", spec, flags) > 0;
    }
    return false;
}

static FILE *open_manual(void)
{
    FILE *page = fopen(TESTS_DIR "/../docs/training-example.md", "r");
    ck_assert_ptr_nonnull(page);
    return page;
}

START_TEST(the_manual_has_a_recipe_for_each_rule)
{
    for (int i = 0; i < rule_count(); i++) {
        const char *rule = talweg_rule_at(NULL, i)->name;
        FILE *page = open_manual();
        char arguments[512];
        ck_assert_msg(next_recipe(arguments, sizeof arguments, page, rule), "none for %s", rule);
        fclose(page);
    }
}
END_TEST

/* A recipe that holds one of these words must do as well as the defaults. */
static const char *const held_to_86[] = {
    "adopt", "prodigy", "normuon", "polar_express", "cautious_decay=true", "relative_step=false"};

static double least_accuracy(const char *recipe)
{
    if (strstr(recipe, "soap"))
        return 0.88;
    for (size_t i = 0; i < COUNT(held_to_86); i++)
        if (strstr(recipe, held_to_86[i]))
            return 0.86;
    return 0.83;
}

START_TEST(each_recipe_reaches_its_accuracy)
{
    FILE *page = open_manual();
    char arguments[512];
    while (next_recipe(arguments, sizeof arguments, page, talweg_rule_at(NULL, _i)->name)) {
        const double accuracy = train_result(arguments, "test_accuracy");
        printf("%.2f%%  %s\n", 100 * accuracy, arguments);
        ck_assert_double_ge(accuracy, least_accuracy(arguments));
    }
    fclose(page);
}
END_TEST

static double mean_accuracy(const char *formats)
{
    double sum = 0;
    for (int seed = 1; seed <= 3; seed++) {
        char arguments[256];
        snprintf(arguments, sizeof arguments,
                 "--json --seed %d --optimizer 'adamw schedule=cosine %s'", seed, formats);
        sum += train_result(arguments, "test_accuracy");
    }
    printf("%.2f%%  %s\n", 100 * sum / 3, formats);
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
        "state_dtype=q4",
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
    TCase *defaults = add_case(suite, "defaults", "");
    tcase_add_test(defaults, the_defaults_reach_86_percent);
    tcase_add_test(defaults, the_manual_has_a_recipe_for_each_rule);
    TCase *sweeps = add_case(suite, "sweeps", "large");
    tcase_add_loop_test(sweeps, each_recipe_reaches_its_accuracy, 0, rule_count());
    tcase_add_test(sweeps, narrow_formats_stay_within_half_a_point_of_fp32);
}
