#include "checkpoint/defaults.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "drivers/matrix.h"

static const struct {
    const char *rule, *option;
    double value;
} former_defaults[] = {
    {"adafactor", "eps1", 0x1p-23}, {"muon", "eps", 1e-7}, {"muon", "matrices", MATRICES_FLATTEN}};

talweg_status tw_saved_defaults(tw_spec *out, const talweg_rule *rule)
{
    TW_TRY(tw_rule_spec(out, rule));
    for (size_t i = 0; i < TW_COUNT(former_defaults); i++)
        if (strcmp(rule->name, former_defaults[i].rule) == 0)
            out->values[tw_spec_index(out, former_defaults[i].option)] = former_defaults[i].value;
    return TALWEG_OK;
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

talweg_status tw_update_group_record(json_t *record)
{
    for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at))
        if (json_is_string(json_object_iter_value(at)))
            TW_TRY(update_spec(json_object_iter_value(at)));
    return TALWEG_OK;
}
