/* A recursive descent over Python's grammar, in which ^ is a power too:
 *
 *     sum     = product {("+" | "-") product}
 *     product = factor {("*" | "/") factor}
 *     factor  = ("+" | "-") factor | atom [("^" | "**") factor]
 *     atom    = number | name | function "(" sum {"," sum} ")" | "(" sum ")"
 */
#include "fit/formula.h"

#include <math.h>
#include <string.h>

#include "base/os.h"

#define DIGITS "0123456789"

enum {
    EXCERPT_REACH = 40 /* bytes that a message shows on either side of a mistake */
};

typedef struct {
    tw_graph *graph;
    tw_scope *scope;
    const char *text, *at;
    int depth;
} parser;

static bool continues_character(char byte)
{
    return (byte & 0xC0) == 0x80;
}

/* Ends the message with an excerpt of the formula, and a caret under `place`. */
static talweg_status point_at(const parser *p, const char *place)
{
    const char *first = place - p->text > EXCERPT_REACH ? place - EXCERPT_REACH : p->text;
    while (first < place && continues_character(*first))
        first++;
    tw_append_error("\n    %s", first > p->text ? "..." : "");
    int column = first > p->text ? 3 : 0;
    const char *at = first;
    for (; *at && (at - place < EXCERPT_REACH || continues_character(*at)); at++) {
        tw_append_error("%c", (unsigned char)*at < ' ' ? ' ' : *at);
        column += at < place && !continues_character(*at);
    }
    tw_append_error("%s\n    %*s^", *at ? "..." : "", column, "");
    return TALWEG_INVALID;
}

#define MISTAKE(p, place, ...) (tw_set_error(__VA_ARGS__), point_at(p, place))

/* Consumes `token` and the spaces after it, if it comes next. */
static bool take(parser *p, const char *token)
{
    if (strncmp(p->at, token, strlen(token)) != 0)
        return false;
    p->at += strlen(token);
    p->at += strspn(p->at, TW_SPACES);
    return true;
}

static void skip(parser *p, size_t length)
{
    p->at += length;
    take(p, "");
}

/* For what follows a complete term and cannot. */
static talweg_status refuse_next(const parser *p)
{
    if (*p->at == ')')
        return MISTAKE(p, p->at, "this bracket was never opened");
    if (tw_name_at(p->at).length || strchr("(" DIGITS, *p->at))
        return MISTAKE(p, p->at, "an operator is missing here; a product needs its *");
    return MISTAKE(p, p->at, "expected one of + - * / ^ here");
}

static talweg_status close_bracket(parser *p, const char *opening)
{
    if (take(p, ")"))
        return TALWEG_OK;
    return *p->at ? refuse_next(p) : MISTAKE(p, opening, "this bracket is never closed");
}

static talweg_status parse_sum(int *out, parser *p);

static talweg_status parse_number(int *out, parser *p)
{
    const char *end;
    const double value = tw_parse_number(p->at, &end);
    if (end == p->at || strspn(p->at, DIGITS ".eE+-") < (size_t)(end - p->at))
        return MISTAKE(p, p->at, "this is not a decimal number");
    if (isinf(value))
        return MISTAKE(p, p->at, "this number is too large");
    skip(p, end - p->at);
    *out = tw_leaf(p->graph, TW_NUMBER, value);
    return TALWEG_OK;
}

/* The operation of a function, or -1. */
static int find_function(tw_word name)
{
    for (int i = 0; i < tw_operation_count; i++)
        for (int k = 0; tw_operations[i].names && tw_word_at(tw_operations[i].names, k).length; k++)
            if (tw_same_word(tw_word_at(tw_operations[i].names, k), name))
                return i;
    return -1;
}

static talweg_status refuse_function(const parser *p, tw_word name)
{
    tw_set_error("there is no function \"%.*s\"; a product needs its * (functions:", name.length,
                 name.start);
    for (int i = 0; i < tw_operation_count; i++)
        if (tw_operations[i].names)
            tw_append_error(" %.*s%s", tw_word_at(tw_operations[i].names, 0).length,
                            tw_operations[i].names, i + 1 < tw_operation_count ? "," : ")");
    return point_at(p, name.start);
}

static talweg_status parse_call(int *out, parser *p, tw_word name)
{
    const int function = find_function(name);
    if (function < 0)
        return refuse_function(p, name);
    const char *opening = p->at;
    take(p, "(");
    int operands[2] = {0}, count = 0;
    const int wanted = tw_operand_count(function);
    do
        TW_TRY(parse_sum(&operands[count++], p));
    while (count < wanted && take(p, ","));
    if (count < wanted ? *p->at == ')' || !*p->at : *p->at == ',')
        return MISTAKE(p, p->at, "%.*s takes %s", name.length, name.start,
                       wanted == 1 ? "one argument" : "two arguments");
    TW_TRY(close_bracket(p, opening));
    *out = tw_apply(p->graph, function, operands[0], operands[1]);
    return TALWEG_OK;
}

static bool look_up(int *out, tw_scope *scope, tw_word name, tw_word known_as)
{
    for (int i = 0; i < scope->count; i++)
        if (tw_same_name(scope->entries[i].name, known_as)) {
            scope->entries[i].name = name;
            scope->entries[i].used = true;
            *out = scope->entries[i].node;
            return true;
        }
    return false;
}

static talweg_status refuse_name(const parser *p, tw_word name)
{
    tw_set_error("\"%.*s\" is neither a variable nor a parameter with a start (names:", name.length,
                 name.start);
    for (int i = 0; i < p->scope->count; i++)
        tw_append_error(" %.*s%s", p->scope->entries[i].name.length,
                        p->scope->entries[i].name.start, i + 1 < p->scope->count ? "," : ")");
    return point_at(p, name.start);
}

static talweg_status parse_name(int *out, parser *p)
{
    /* As in a formula that was copied from a Python function. */
    (void)(take(p, "np.") || take(p, "numpy.") || take(p, "math."));
    const tw_word name = tw_name_at(p->at);
    if (!name.length)
        return MISTAKE(p, p->at, "expected a name here");
    skip(p, name.length);
    if (*p->at == '(')
        return parse_call(out, p, name);
    if (look_up(out, p->scope, name, name))
        return TALWEG_OK;
    if (tw_same_name(name, tw_word_of("pi"))) {
        *out = tw_leaf(p->graph, TW_NUMBER, acos(-1));
        return TALWEG_OK;
    }
    if (find_function(name) >= 0)
        return MISTAKE(p, p->at, "%.*s is a function, and needs round brackets here", name.length,
                       name.start);
    return look_up(out, p->scope, name, tw_word_of("")) ? TALWEG_OK : refuse_name(p, name);
}

static talweg_status parse_atom(int *out, parser *p)
{
    const char *opening = p->at;
    if (take(p, "(")) {
        TW_TRY(parse_sum(out, p));
        return close_bracket(p, opening);
    }
    if (tw_name_at(p->at).length)
        return parse_name(out, p);
    if (*p->at && strchr(DIGITS ".", *p->at))
        return parse_number(out, p);
    return MISTAKE(p, p->at, "expected a number, a name or a round bracket here");
}

static talweg_status parse_factor(int *out, parser *p)
{
    *out = TW_ZERO;
    if (p->depth++ > TALWEG_MAX_NESTING)
        return MISTAKE(p, p->at, "this is nested more than %d deep", TALWEG_MAX_NESTING);
    if (take(p, "+")) {
        TW_TRY(parse_factor(out, p));
    } else if (take(p, "-")) {
        TW_TRY(parse_factor(out, p));
        *out = tw_apply(p->graph, TW_NEGATE, *out, 0);
    } else {
        TW_TRY(parse_atom(out, p));
        if (take(p, "^") || take(p, "**")) {
            int exponent = TW_ZERO;
            TW_TRY(parse_factor(&exponent, p));
            *out = tw_apply(p->graph, TW_POWER, *out, exponent);
        }
    }
    p->depth--;
    return TALWEG_OK;
}

/* Terms with either of two operators between them, from left to right. */
static talweg_status parse_chain(int *out, parser *p, talweg_status (*parse_term)(int *, parser *),
                                 int first, int second)
{
    TW_TRY(parse_term(out, p));
    for (;;) {
        const bool is_first = take(p, tw_operations[first].code);
        if (!is_first && !take(p, tw_operations[second].code))
            return TALWEG_OK;
        int term = TW_ZERO;
        TW_TRY(parse_term(&term, p));
        *out = tw_apply(p->graph, is_first ? first : second, *out, term);
    }
}

static talweg_status parse_product(int *out, parser *p)
{
    return parse_chain(out, p, parse_factor, TW_MULTIPLY, TW_DIVIDE);
}

static talweg_status parse_sum(int *out, parser *p)
{
    return parse_chain(out, p, parse_product, TW_ADD, TW_SUBTRACT);
}

/* A formula that was pasted from a paper has these signs, which would pass for letters. */
static talweg_status refuse_typeset_signs(const parser *p)
{
    static const char *const signs[][2] = {{"−", "-"}, {"–", "-"}, {"·", "*"}, {"⋅", "*"},
                                           {"×", "*"}, {"∗", "*"}, {"÷", "/"}};
    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++) {
        const char *place = strstr(p->text, signs[i][0]);
        if (place)
            return MISTAKE(p, place, "\"%s\" is a typeset sign; type %s in its place", signs[i][0],
                           signs[i][1]);
    }
    return TALWEG_OK;
}

talweg_status tw_parse_formula(int *out, tw_graph *graph, tw_scope *scope, const char *text)
{
    if (strnlen(text, TALWEG_MAX_FORMULA + 1) > TALWEG_MAX_FORMULA)
        return TW_FAIL(TALWEG_INVALID, "it is longer than %d bytes; write the model in OpenCL C",
                       TALWEG_MAX_FORMULA);
    parser p = {graph, scope, text, text};
    if (strchr(text, '='))
        return MISTAKE(&p, strchr(text, '='), "it can have no \"=\"; give the right side alone");
    TW_TRY(refuse_typeset_signs(&p));
    skip(&p, 0);
    TW_TRY(parse_sum(out, &p));
    if (*p.at)
        return refuse_next(&p);
    return graph->failed ? TW_OUT_OF_MEMORY() : TALWEG_OK;
}
