#include "base/code.h"

#include <string.h>

#include "base/option.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static int name_length(const char *at)
{
    return (int)strspn(at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
}

/* The next name or number outside a comment. It has length 0 at the end. */
static tw_word next_name(tw_word last)
{
    const char *at = last.start + last.length;
    while (*at && !name_length(at)) {
        const char *end = strncmp(at, "/*", 2) == 0 ? strstr(at + 2, "*/") : NULL;
        at = end ? end + 2 : at + (strncmp(at, "//", 2) == 0 ? strcspn(at, "\n") : 1);
    }
    return (tw_word){at, name_length(at)};
}

static bool is(tw_word word, const char *name)
{
    return strncmp(word.start, name, word.length) == 0 && name[word.length] == '\0';
}

bool tw_mentions(const char *source, const char *name)
{
    tw_word word = next_name((tw_word){source, 0});
    while (word.length && !is(word, name))
        word = next_name(word);
    return word.length > 0;
}

static void print_for_each_macro(tw_text *out, const char *source, bool before)
{
    for (tw_word word = next_name((tw_word){source, 0}); word.length; word = next_name(word)) {
        const tw_word name = next_name(word);
        if (!is(word, "define") || !name.length || strncmp(name.start, "RULE_", 5) == 0 ||
            strncmp(name.start, "rule_", 5) == 0)
            continue;
        tw_print(out, "#pragma %s_macro(\"%.*s\")\n", before ? "push" : "pop", name.length,
                 name.start);
        if (before)
            tw_print(out, "#undef %.*s\n", name.length, name.start);
    }
}

void tw_print_code(tw_text *out, const char *label, const char *source)
{
    if (strncmp(source, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        source += strlen(BYTE_ORDER_MARK);
    print_for_each_macro(out, source, true);
    /* So that the compiler counts a user's lines as the user does. */
    tw_print(out, "#line 1 \"%s\"\n%s\n\n", label, source);
    print_for_each_macro(out, source, false);
}
