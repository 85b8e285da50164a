/* docs/rules.md against the rule table. */
#include <stdio.h>
#include <stdlib.h>

#include "support/fixture.h"
#include "support/manual.h"

/* From the heading that names the rule to the next. The test frees it. */
static char *section_of(const char *page, const talweg_rule *rule)
{
    char name[64];
    snprintf(name, sizeof name, "`%s`", rule->name);
    for (const char *heading = page; (heading = strstr(heading, "\n### ")); heading++) {
        const char *mention = strstr(heading, name), *end = strstr(heading + 1, "\n#");
        if (mention && end && mention < strchr(heading + 1, '\n'))
            return strndup(heading, (size_t)(end - heading));
    }
    ck_abort_msg("docs/rules.md has no section on %s", name);
}

/* Without those that it repeats from the rule before it, which it extends. */
static const talweg_option *own_options(size_t index)
{
    const talweg_rule *rule = talweg_rule_at(NULL, index),
                      *before = talweg_rule_at(NULL, index - 1);
    size_t shared = 0;
    if (before && before->source == rule->source && before->options != rule->options)
        while (before->options[shared].name)
            shared++;
    return rule->options + shared;
}

static double bytes_for_each_parameter(const talweg_rule *rule)
{
    talweg_optimizer *opt = new_optimizer(rule->name);
    OK(talweg_add_tensor(NULL, opt, "w", 2, (size_t[]){1024, 1024}, NULL));
    uint64_t total, scratch;
    OK(talweg_memory(&total, opt, NULL));
    OK(talweg_memory(&scratch, opt, "scratch"));
    talweg_optimizer_destroy(opt);
    return (double)(total - scratch) / (1024 * 1024);
}

START_TEST(the_manual_gives_each_rules_options_defaults_and_bytes)
{
    char *page = read_manual("rules.md");
    const talweg_rule *rule;
    for (size_t i = 0; (rule = talweg_rule_at(NULL, i)); i++) {
        char *section = section_of(page, rule), row[256];
        assert_lists_options(section, own_options(i), rule->name);
        free(section);
        snprintf(row, sizeof row, "| `%s` | %s | %s | %.0f |", rule->name, rule->help,
                 rule->defaults ? rule->defaults : "", bytes_for_each_parameter(rule));
        ck_assert_msg(strstr(page, row), "docs/rules.md lacks: %s", row);
    }
    free(page);
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_test(add_case(suite, "manual", NULL),
                   the_manual_gives_each_rules_options_defaults_and_bytes);
}
