#include "checkpoint/migrate.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/spec.h"

/* Format 1 does not list its defaults, which are those of Talweg 0.1.0. These have changed. */
static const struct {
    const char *rule, *key, *value;
} former_defaults[] = {{"adafactor", " eps1=", "1.1920928955078125e-7"},
                       {"muon", " eps=", "1e-7"},
                       {"muon", " matrices=", "flatten"}};

/* It also allows a limit of 0, which is refused today. In fp32, 1e-300 is the same limit. */
static bool is_zero_limit(tw_word word)
{
    static const char *const limits[] = {"clip_norm=0",  "clip_value=0",  "skip_norm=0",
                                         "clip_norm=-0", "clip_value=-0", "skip_norm=-0"};
    for (size_t i = 0; i < TW_COUNT(limits); i++)
        if (tw_word_is(word, limits[i]))
            return true;
    return false;
}

static talweg_status migrate_spec(json_t *field)
{
    const char *spec = json_string_value(field), *at;
    const tw_word rule = tw_spec_name(spec, &at);
    tw_text text = {0};
    tw_print(&text, "%.*s", rule.length, rule.start);
    for (; *at; at += strspn(at, " ")) {
        const tw_word word = {at, (int)strcspn(at, " ")};
        if (is_zero_limit(word))
            tw_print(&text, " %.*s=1e-300", (int)strcspn(at, "="), at);
        else
            tw_print(&text, " %.*s", word.length, at);
        at += word.length;
    }
    for (size_t i = 0; i < TW_COUNT(former_defaults); i++)
        if (tw_word_is(rule, former_defaults[i].rule) && !strstr(spec, former_defaults[i].key))
            tw_print(&text, "%s%s", former_defaults[i].key, former_defaults[i].value);
    TW_TRY(tw_text_finish(&text));
    const bool stored = json_string_set_nocheck(field, text.data) == 0;
    free(text.data);
    return stored ? TALWEG_OK : TW_OUT_OF_MEMORY();
}

talweg_status tw_migrate_group_record(json_t *record)
{
    const char *spec = json_string_value(json_object_get(record, "spec")), *options;
    if (!spec)
        return TALWEG_OK;
    const tw_word rule = tw_spec_name(spec, &options);
    if (json_object_set_new(record, "defaults", json_stringn_nocheck(rule.start, rule.length)) != 0)
        return TW_OUT_OF_MEMORY();
    for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at))
        if (json_is_string(json_object_iter_value(at)))
            TW_TRY(migrate_spec(json_object_iter_value(at)));
    return TALWEG_OK;
}
