#include "base/spec.h"

#include <string.h>

#include "base/error.h"

/* Pasted or saved text brings no-break, narrow and zero-width spaces, and byte-order marks. */
static size_t space_length(const char *at)
{
    static const char *const spaces[] = {
        " ", "\t", "\n", "\r", "\xC2\xA0", "\xE2\x80\xAF", "\xE2\x80\x8B", "\xEF\xBB\xBF"};
    for (size_t i = 0; i < TW_COUNT(spaces); i++)
        if (strncmp(at, spaces[i], strlen(spaces[i])) == 0)
            return strlen(spaces[i]);
    return 0;
}

static const char *skip_spaces(const char *at)
{
    while (space_length(at))
        at += space_length(at);
    return at;
}

static const char *skip_separators(const char *at)
{
    for (at = skip_spaces(at); *at == ',';)
        at = skip_spaces(at + 1);
    return at;
}

/* Leaves `*at` on whatever follows the word and its trailing spaces. */
static tw_word take_word(const char **at)
{
    tw_word word = {*at, 0};
    while (word.length < TW_MAX_SPEC_LENGTH && !strchr(",=", word.start[word.length]) &&
           !space_length(word.start + word.length))
        word.length++;
    *at = skip_spaces(word.start + word.length);
    return word;
}

tw_word tw_spec_name(const char *text, const char **rest)
{
    *rest = skip_separators(text);
    const tw_word name = take_word(rest);
    if (**rest != '=')
        return name;
    *rest = text;
    return (tw_word){text, 0};
}

void tw_spec_add(tw_spec *spec, const talweg_option *options)
{
    for (; options && options->name; options++, spec->count++) {
        spec->options[spec->count] = options;
        spec->values[spec->count] = options->initial;
        spec->given[spec->count] = false;
    }
}

static int index_of(const tw_spec *spec, tw_word key)
{
    for (size_t i = 0; i < spec->count; i++)
        if (tw_word_is(key, spec->options[i]->name))
            return (int)i;
    return -1;
}

int tw_spec_index(const tw_spec *spec, const char *key)
{
    return index_of(spec, tw_word_of(key));
}

talweg_status tw_spec_find(size_t *out, const tw_spec *spec, tw_word key)
{
    const int index = index_of(spec, key);
    if (index >= 0) {
        *out = (size_t)index;
        return TALWEG_OK;
    }
    for (size_t i = 0; i < spec->count; i++)
        if (tw_means(tw_word_of(spec->options[i]->name), key))
            return TW_FAIL(TALWEG_INVALID, "%s: use %s in place of \"%.*s\"", spec->owner,
                           spec->options[i]->name, key.length, key.start);
    tw_set_error("%s: unknown option \"%.*s\" (options:", spec->owner, key.length, key.start);
    for (size_t i = 0; i < spec->count; i++)
        tw_append_error(" %s%s", spec->options[i]->name, i + 1 < spec->count ? "," : ")");
    return TALWEG_INVALID;
}

static bool is_digit(char letter)
{
    return letter >= '0' && letter <= '9';
}

static talweg_status parse_option(tw_spec *spec, const tw_spec *defaults, bool *seen,
                                  const char **at)
{
    const tw_word key = take_word(at);
    size_t index;
    TW_TRY(tw_spec_find(&index, spec, key));
    const talweg_option *option = spec->options[index];
    if (seen[index])
        return TW_FAIL(TALWEG_INVALID, "%s: %s is given twice", spec->owner, option->name);

    tw_word value = {0};
    if (**at == '=') {
        *at = skip_spaces(*at + 1);
        value = take_word(at);
    }
    if (value.length && **at == '=' && index_of(spec, value) < 0)
        return TW_FAIL(TALWEG_INVALID,
                       "%s: cannot read \"%s=%.*s=\"; separate options with spaces or commas",
                       spec->owner, option->name, value.length, value.start);
    if (!value.length || **at == '=')
        return TW_FAIL(TALWEG_INVALID, "%s: %s has no value; write %s=VALUE", spec->owner,
                       option->name, option->name);
    if (**at == ',' && is_digit((*at)[1]))
        return TW_FAIL(TALWEG_INVALID, "%s: %s has a comma in its number; write it as in %s",
                       spec->owner, option->name,
                       option->flags & TALWEG_TAKES_RATIO ? "3 or 4:1:1" : "0.001 or 10000");
    seen[index] = spec->given[index] = true;
    const talweg_status status = tw_option_parse(&spec->values[index], option, spec->owner, value);
    if (status == TALWEG_OK || !defaults)
        return status;
    if (!tw_word_is(value, "default")) {
        tw_append_error(", or \"default\" to unset it");
        return status;
    }
    spec->values[index] = defaults->values[index];
    spec->given[index] = false;
    return TALWEG_OK;
}

talweg_status tw_spec_change(tw_spec *spec, const char *options, const tw_spec *defaults)
{
    if (strnlen(options, TW_MAX_SPEC_LENGTH + 1) > TW_MAX_SPEC_LENGTH)
        return TW_FAIL(TALWEG_INVALID, "%s: the spec is longer than the limit of %d bytes",
                       spec->owner, TW_MAX_SPEC_LENGTH);
    tw_spec draft = *spec;
    bool seen[TW_MAX_OPTIONS] = {false};
    for (const char *at = skip_separators(options); *at; at = skip_separators(at))
        TW_TRY(parse_option(&draft, defaults, seen, &at));
    *spec = draft;
    return TALWEG_OK;
}

talweg_status tw_spec_set(tw_spec *spec, const char *key, double value)
{
    size_t index;
    TW_TRY(tw_spec_find(&index, spec, tw_word_of(key)));
    TW_TRY(tw_option_check(spec->options[index], spec->owner, value));
    spec->values[index] = value;
    spec->given[index] = true;
    return TALWEG_OK;
}

void tw_spec_print_option(tw_text *out, const tw_spec *spec, size_t index)
{
    const talweg_option *option = spec->options[index];
    tw_print(out, " %s=%s", option->name, tw_option_format(option, spec->values[index]).text);
}
