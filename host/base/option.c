#include "base/option.h"

#include <math.h>
#include <stdio.h>

#include "base/error.h"
#include "base/ratio.h"

typedef struct {
    double low, high;
    bool has_low, has_high; /* whether the ends themselves belong */
} interval;

static bool parse_interval(interval *out, const char *range)
{
    const char *at = range ? range : "(-inf, inf)";
    if (*at != '[' && *at != '(')
        return false;
    out->has_low = *at == '[';
    out->low = tw_parse_number(at + 1, &at);
    if (*at != ',')
        return false;
    out->high = tw_parse_number(at + 1, &at);
    out->has_high = *at == ']';
    return (*at == ']' || *at == ')') && at[1] == '\0' && out->low <= out->high;
}

bool tw_is_range(const char *range)
{
    interval unused;
    return parse_interval(&unused, range);
}

static bool in_range(const char *range, double value)
{
    interval in;
    return parse_interval(&in, range) && (value > in.low || (in.has_low && value == in.low)) &&
           (value < in.high || (in.has_high && value == in.high));
}

static bool takes_numbers(const talweg_option *option)
{
    return option->kind != TALWEG_BOOLEAN && option->kind != TALWEG_CHOICE;
}

/* Has length 0 past the option's last word. */
static tw_word word_at(const talweg_option *option, int index)
{
    const char *at = option->kind == TALWEG_BOOLEAN ? "false true" : option->words;
    return tw_word_at(at ? at : "", index);
}

/* A limit is off when it is infinite. */
static bool is_limit(const talweg_option *option)
{
    return option->initial == INFINITY && tw_word_is(word_at(option, 0), "off");
}

static double value_of_word(const talweg_option *option, int index)
{
    if (index == 0 && is_limit(option))
        return INFINITY;
    return takes_numbers(option) ? -1 - index : index;
}

static tw_word word_for(const talweg_option *option, double value)
{
    int index = 0;
    while (word_at(option, index).length && value_of_word(option, index) != value)
        index++;
    return word_at(option, index);
}

static talweg_status refuse(const talweg_option *option, const char *owner, tw_word text)
{
    tw_set_error("%s: %s cannot be \"%.*s\"; give ", owner, option->name, text.length, text.start);
    const char *separator = "";
    if (takes_numbers(option)) {
        tw_append_error("a %snumber in %s", option->kind == TALWEG_INTEGER ? "whole " : "",
                        option->range ? option->range : "(-inf, inf)");
        separator = " or ";
    }
    if (option->flags & TALWEG_TAKES_RATIO)
        tw_append_error(", or a ratio such as 4:1:1, of at most %d parts that reduce to %d or less",
                        TW_MOST_PARTS, TW_MOST_SHARES);
    for (int i = 0; word_at(option, i).length; i++, separator = " or ")
        tw_append_error("%s%.*s", separator, word_at(option, i).length, word_at(option, i).start);
    return TALWEG_INVALID;
}

static bool takes_number(const talweg_option *option, double value)
{
    return takes_numbers(option) && in_range(option->range, value) &&
           (option->kind != TALWEG_INTEGER || value == floor(value));
}

static bool takes_ratio(const talweg_option *option, double value)
{
    return option->flags & TALWEG_TAKES_RATIO && tw_is_ratio(value);
}

talweg_status tw_option_check(const talweg_option *option, const char *owner, double value)
{
    if (takes_number(option, value) || takes_ratio(option, value) ||
        word_for(option, value).length > 0)
        return TALWEG_OK;
    const tw_number_text number = tw_format_number(value);
    return refuse(option, owner, tw_word_of(number.text));
}

static bool find_word(double *out, const talweg_option *option, tw_word text,
                      bool matches(tw_word, tw_word))
{
    for (int i = 0; word_at(option, i).length; i++)
        if (matches(word_at(option, i), text)) {
            *out = value_of_word(option, i);
            return true;
        }
    return false;
}

talweg_status tw_option_parse(double *out, const talweg_option *option, const char *owner,
                              tw_word text)
{
    if (find_word(out, option, text, tw_same_word))
        return TALWEG_OK;
    const char *end;
    const double value = tw_parse_number(text.start, &end);
    if (takes_number(option, value) && end == text.start + text.length) {
        *out = value;
        return TALWEG_OK;
    }
    double ratio;
    if (option->flags & TALWEG_TAKES_RATIO && tw_parse_ratio(&ratio, text)) {
        *out = ratio;
        return TALWEG_OK;
    }
    return find_word(out, option, text, tw_means) ? TALWEG_OK : refuse(option, owner, text);
}

tw_number_text tw_option_format(const talweg_option *option, double value)
{
    const tw_word word = word_for(option, value);
    if (!word.length)
        return takes_ratio(option, value) ? tw_format_ratio(value) : tw_format_number(value);
    tw_number_text text;
    snprintf(text.text, sizeof text.text, "%.*s", word.length, word.start);
    return text;
}
