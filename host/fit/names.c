#include "fit/names.h"

#include <string.h>

#include "base/error.h"

static bool is_letter(unsigned char byte)
{
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || byte == '_' ||
           byte >= 0x80;
}

tw_word tw_name_at(const char *text)
{
    int length = 0;
    while (length < TALWEG_MAX_FORMULA &&
           (is_letter(text[length]) || (length && text[length] >= '0' && text[length] <= '9')))
        length++;
    return (tw_word){text, length};
}

bool tw_same_name(tw_word a, tw_word b)
{
    return a.length == b.length && memcmp(a.start, b.start, a.length) == 0;
}

talweg_status tw_names_parse(tw_names *out, const char *list, int limit, const char *what)
{
    static const char separators[] = TW_SPACES ",";
    out->count = 0;
    for (const char *at = list ? list : ""; *(at += strspn(at, separators));) {
        const tw_word name = tw_name_at(at);
        const size_t length = strcspn(at, separators);
        if ((size_t)name.length != length)
            return TW_FAIL(TALWEG_INVALID,
                           "\"%.*s\" among the %s is not a name; use letters, then digits and _",
                           (int)(length < 80 ? length : 80), at, what);
        if (tw_names_find(out, name) >= 0)
            return TW_FAIL(TALWEG_INVALID, "\"%.*s\" is twice among the %s", name.length, at, what);
        if (out->count == limit)
            return TW_FAIL(TALWEG_INVALID, "a model has at most %d %s", limit, what);
        out->words[out->count++] = name;
        at += length;
    }
    return TALWEG_OK;
}

int tw_names_find(const tw_names *names, tw_word name)
{
    for (int i = 0; i < names->count; i++)
        if (tw_same_name(names->words[i], name))
            return i;
    return -1;
}

void tw_append_names(const tw_names *names, const char *what)
{
    tw_append_error(" (%s:", what);
    for (int i = 0; i < names->count; i++)
        tw_append_error("%s %.*s", i ? "," : "", names->words[i].length, names->words[i].start);
    tw_append_error(")");
}
