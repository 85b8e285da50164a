/* Any text is a spec or is refused, and a spec that is accepted prints as text that gives the same
 * values again. The input's first line is an optimizer's spec, and the rest a group's options. */
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "fuzz.h"
#include "rules/group.h"

static void check_round_trip(const tw_group *group)
{
    tw_text text = {0};
    for (size_t i = 0; i < group->spec.count; i++)
        tw_spec_print_option(&text, &group->spec, i);
    EXPECT(tw_text_finish(&text) == TALWEG_OK);

    tw_group again;
    EXPECT(tw_group_init(&again, group->rule, NULL, text.data) == TALWEG_OK);
    for (size_t i = 0; i < group->spec.count; i++)
        EXPECT(again.spec.values[i] == group->spec.values[i]);
    free(text.data);
}

static bool parse(tw_group *group, const tw_group *parent, const char *text)
{
    const char *options;
    const tw_word name = tw_spec_name(text, &options);
    const talweg_rule *rule = parent ? parent->rule : NULL;
    talweg_status status = name.length || !parent ? tw_rule_find(&rule, NULL, name) : TALWEG_OK;
    if (status == TALWEG_OK)
        status = tw_group_init(group, rule, parent, options);
    if (status != TALWEG_OK) {
        EXPECT(status == TALWEG_INVALID);
        return false;
    }
    check_round_trip(group);
    EXPECT(isfinite(tw_settings_of(group).lr));
    EXPECT(tw_policy_of(&group->spec).micro_batches >= 1);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup(size ? (const char *)data : "", size);
    EXPECT(text);
    char *second_line = strchr(text, '\n');
    if (second_line)
        *second_line++ = '\0';
    tw_group first, second;
    if (parse(&first, NULL, text) && second_line)
        parse(&second, &first, second_line);
    free(text);
    return 0;
}
