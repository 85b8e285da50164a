#include "checkpoint/defaults.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static const struct {
    const char *rule, *option, *value;
} former_defaults[] = {{"adafactor", "eps1", "1.1920928955078125e-7"},
                       {"muon", "eps", "1e-7"},
                       {"muon", "matrices", "flatten"}};

/* Those of the rule with which `spec` begins, and that `spec` leaves out. */
static void print_former_defaults(tw_text *out, const char *spec)
{
    const char *options;
    const tw_word rule = tw_spec_name(spec, &options);
    for (size_t i = 0; i < TW_COUNT(former_defaults); i++) {
        char key[32];
        snprintf(key, sizeof key, " %s=", former_defaults[i].option);
        if (tw_word_is(rule, former_defaults[i].rule) && !strstr(spec, key))
            tw_print(out, "%s%s", key, former_defaults[i].value);
    }
}

talweg_status tw_saved_defaults(tw_spec *out, const talweg_rule *rule)
{
    TW_TRY(tw_rule_spec(out, rule));
    tw_text text = {0};
    print_former_defaults(&text, rule->name);
    TW_TRY(tw_text_finish(&text));
    tw_spec then = *out;
    const talweg_status status = tw_spec_parse(&then, text.data);
    free(text.data);
    memcpy(out->values, then.values, sizeof then.values);
    return status;
}

talweg_status tw_parse_saved_spec(tw_spec *out, const talweg_rule *rule, const char *options)
{
    tw_spec then, today;
    TW_TRY(tw_saved_defaults(&then, rule));
    TW_TRY(tw_rule_spec(&today, rule));
    *out = then;
    TW_TRY(tw_spec_parse(out, options));
    /* A default that has changed is spelled out in the file although nobody gave it. */
    for (size_t i = 0; i < out->count; i++)
        if (today.values[i] != then.values[i] && out->values[i] == today.values[i])
            out->given[i] = false;
    return TALWEG_OK;
}

/* A limit of 0 is refused, since elsewhere it means none. In fp32, 1e-300 is the same limit. */
static void print_updated(tw_text *out, tw_word word)
{
    static const char *const limits[] = {"clip_norm=", "clip_value=", "skip_norm="};
    for (size_t i = 0; i < TW_COUNT(limits); i++) {
        const int length = (int)strlen(limits[i]);
        if (strncmp(word.start, limits[i], length) != 0)
            continue;
        const tw_word value = {word.start + length, word.length - length};
        if (tw_word_is(value, "0") || tw_word_is(value, "-0")) {
            tw_print(out, "%s1e-300", limits[i]);
            return;
        }
    }
    tw_print(out, "%.*s", word.length, word.start);
}

static talweg_status update_spec(json_t *spec)
{
    tw_text text = {0};
    for (const char *at = json_string_value(spec); *at;) {
        const tw_word word = {at, *at == ' ' ? 1 : (int)strcspn(at, " ")};
        print_updated(&text, word);
        at += word.length;
    }
    TW_TRY(tw_text_finish(&text));
    const bool stored = json_string_set(spec, text.data) == 0;
    free(text.data);
    return stored ? TALWEG_OK : TW_OUT_OF_MEMORY();
}

static talweg_status add_todays_spec(json_t *record, const char *spec)
{
    tw_text text = {0};
    tw_print(&text, "%s", spec);
    print_former_defaults(&text, spec);
    TW_TRY(tw_text_finish(&text));
    const bool stored = json_object_set_new(record, TW_TODAYS_SPEC, json_string(text.data)) == 0;
    free(text.data);
    return stored ? TALWEG_OK : TW_OUT_OF_MEMORY();
}

talweg_status tw_update_group_record(json_t *record)
{
    for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at))
        if (json_is_string(json_object_iter_value(at)))
            TW_TRY(update_spec(json_object_iter_value(at)));
    const char *spec = json_string_value(json_object_get(record, "spec"));
    return spec ? add_todays_spec(record, spec) : TALWEG_OK;
}
