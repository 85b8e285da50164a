/* OpenCL C has one namespace, which a rule shares with the driver and with hundreds of built-in
 * functions. Without this, a helper named `load` or `sign` would not compile, and a macro named
 * WIDTH would change the driver. */
#include "optim/own_names.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/option.h"
#include "base/text.h"

typedef struct {
    tw_word word;
    bool is_called; /* so that a variable or a field of the same name is left alone */
} own_name;

typedef struct {
    own_name *items;
    size_t count;
} own_names;

/* A walk over the tokens of a source. */
typedef struct {
    tw_word previous, token;
    int depth; /* of brackets of all kinds */
    bool in_directive, in_enum, in_value;
} scanner;

static bool is(tw_word word, const char *text)
{
    return strncmp(word.start, text, word.length) == 0 && text[word.length] == '\0';
}

static bool is_one_of(tw_word word, const char *marks)
{
    return word.length == 1 && strchr(marks, *word.start);
}

static int word_length(const char *at)
{
    return (int)strspn(at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
}

/* Spaces, comments, continued lines and a byte-order mark. */
static size_t gap_length(const char *at)
{
    if (strncmp(at, "//", 2) == 0)
        return strcspn(at, "\n");
    if (strncmp(at, "/*", 2) == 0) {
        const char *end = strstr(at + 2, "*/");
        return end ? (size_t)(end + 2 - at) : strlen(at);
    }
    if (strncmp(at, "\xEF\xBB\xBF", 3) == 0 || strncmp(at, "\\\r\n", 3) == 0)
        return 3;
    return strncmp(at, "\\\n", 2) == 0 ? 2 : strspn(at, " \t\r");
}

/* A word, a number, "->", or any one character. Has length 0 at the end. */
static tw_word token_after(tw_word token)
{
    const char *at = token.start + token.length;
    while (gap_length(at))
        at += gap_length(at);
    if (word_length(at))
        return (tw_word){at, word_length(at)};
    return (tw_word){at, strncmp(at, "->", 2) == 0 ? 2 : *at != '\0'};
}

static tw_word token_on_any_line_after(tw_word token)
{
    do
        token = token_after(token);
    while (is(token, "\n"));
    return token;
}

static bool advance(scanner *scan)
{
    if (!is(scan->token, "\n"))
        scan->previous = scan->token;
    const tw_word token = scan->token = token_after(scan->token);
    if (is_one_of(token, "#\n"))
        scan->in_directive = is(token, "#");
    if (scan->in_directive)
        return token.length > 0;
    scan->depth += is_one_of(token, "({[") - is_one_of(token, ")}]");
    if (is(token, "enum") || is_one_of(token, ";}"))
        scan->in_enum = scan->depth == 0 && is(token, "enum");
    if (scan->depth == 0 && is_one_of(token, "=,;"))
        scan->in_value = is(token, "=");
    return token.length > 0;
}

/* The driver calls a rule by these names, and the compiler's own begin with an underscore. */
static bool must_stay(tw_word word)
{
    return strncmp(word.start, "rule_", 5) == 0 || is(word, "Step") || *word.start == '_' ||
           is(word, "struct") || is(word, "union") || is(word, "enum");
}

static bool is_at_definition(const scanner *scan)
{
    if (!word_length(scan->token.start) || must_stay(scan->token))
        return false;
    if (scan->in_directive)
        return is(scan->previous, "define");
    if (scan->in_enum && scan->depth == 1)
        return is_one_of(scan->previous, "{,");
    const tw_word next = token_on_any_line_after(scan->token);
    return scan->depth == 0 && !scan->in_value && is_one_of(next, "(;=[,{");
}

static talweg_status collect(own_names *names, const char *source)
{
    for (scanner scan = {{source}, {source}}; advance(&scan);) {
        if (!is_at_definition(&scan))
            continue;
        const char *next = scan.in_directive ? scan.token.start + scan.token.length
                                             : token_on_any_line_after(scan.token).start;
        TW_TRY(TW_MAKE_ROOM(names->items, names->count));
        names->items[names->count++] = (own_name){scan.token, *next == '('};
    }
    return TALWEG_OK;
}

static bool is_at_own_name(const scanner *scan, const own_names *names)
{
    const tw_word token = scan->token;
    if (is(scan->previous, ".") || is(scan->previous, "->"))
        return false;
    for (size_t i = 0; i < names->count; i++) {
        const own_name *name = &names->items[i];
        if (name->word.length == token.length &&
            memcmp(name->word.start, token.start, token.length) == 0 &&
            (!name->is_called || is(token_on_any_line_after(token), "(")))
            return true;
    }
    return false;
}

/* A line that ends inside a gap is continued, so that a macro's body stays whole. */
static void print_gap(FILE *out, const char *at, const char *end)
{
    for (; at < end; at++)
        if (*at == '\n')
            fputs("\\\n ", out);
        else
            fputc(' ', out);
}

static void print_renamed(FILE *out, const char *source, const own_names *names)
{
    const char *printed = source;
    for (scanner scan = {{source}, {source}}; advance(&scan);) {
        print_gap(out, printed, scan.token.start);
        fprintf(out, "%.*s%s", scan.token.length, scan.token.start,
                is_at_own_name(&scan, names) ? "_" : "");
        printed = scan.token.start + scan.token.length;
    }
}

talweg_status tw_isolate_own_names(char **out, const char *source)
{
    own_names names = {0};
    tw_text text;
    talweg_status status = collect(&names, source);
    if (status == TALWEG_OK)
        status = tw_text_open(&text);
    if (status == TALWEG_OK) {
        print_renamed(text.stream, source, &names);
        status = tw_text_close(&text);
    }
    if (status == TALWEG_OK)
        *out = text.data;
    free(names.items);
    return status;
}
