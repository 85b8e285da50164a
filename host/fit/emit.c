#include "fit/emit.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"

enum {
    FUNCTION_WORK = 40, /* instructions in a function such as sin */
    MAX_CALLS_APART = 8 /* each is another copy of tw_evaluate for the compiler to prune */
};

static bool is_function(tw_node node)
{
    return tw_operations[node.operation].names != NULL;
}

static talweg_status print_number(tw_text *out, double value, bool fp64)
{
    const tw_number_text number = tw_format_number(value);
    if (!fp64 && value != 0 && (fabs(value) > FLT_MAX || fabs(value) < FLT_MIN))
        return TW_FAIL(TALWEG_INVALID, "the number %s is outside the range of fp32; use dtype=fp64",
                       number.text);
    tw_print(out, "%s%s%s", number.text, strpbrk(number.text, ".e") ? "" : ".0", fp64 ? "" : "F");
    return TALWEG_OK;
}

static talweg_status print_value(tw_text *out, tw_node node, bool fp64)
{
    const char *code = tw_operations[node.operation].code;
    const int u = node.operands[0], v = node.operands[1];
    if (node.operation == TW_NUMBER)
        TW_TRY(print_number(out, node.value, fp64));
    else if (!code)
        tw_print(out, "%s[%d]", node.operation == TW_VARIABLE ? "x" : "p", (int)node.value);
    else if (tw_operand_count(node.operation) == 1)
        tw_print(out, "%s(t[%d])", code, u);
    else if (is_function(node))
        tw_print(out, "%s(t[%d], t[%d])", code, u, v);
    else
        tw_print(out, "t[%d] %s t[%d]", u, code, v);
    tw_print(out, ";\n");
    return TALWEG_OK;
}

static talweg_status print_prepare(tw_text *out, const tw_graph *graph, const bool *needed,
                                   bool fp64)
{
    tw_print(out, "#define FIT_TERMS %d\n\n", graph->count);
    tw_print(out, "INLINE void tw_prepare(tw_vec *t, const tw_vec *p)\n{\n");
    for (int i = 0; i < graph->count; i++)
        if (needed[i] && !graph->nodes[i].varies) {
            tw_print(out, "    t[%d] = ", i);
            TW_TRY(print_value(out, graph->nodes[i], fp64));
        }
    tw_print(out, "}\n\n");
    return TALWEG_OK;
}

static talweg_status print_evaluate(tw_text *out, const tw_graph *graph, const bool *needed,
                                    const int *results, int count, bool fp64)
{
    tw_print(out, "INLINE tw_vec tw_evaluate(tw_vec *d, tw_vec *t, const tw_vec *x, "
                  "const tw_vec *calls, int call)\n{\n");
    int calls = 0;
    for (int i = 0; i < graph->count; i++) {
        const tw_node node = graph->nodes[i];
        if (!needed[i] || !node.varies)
            continue;
        const bool is_apart = is_function(node) && calls < MAX_CALLS_APART;
        if (is_apart)
            tw_print(out, "    if (call == %d)\n        return ", calls);
        else
            tw_print(out, "    t[%d] = ", i);
        TW_TRY(print_value(out, node, fp64));
        if (is_apart)
            tw_print(out, "    t[%d] = calls[%d];\n", i, calls++);
    }
    for (int k = 0; k < count; k++)
        tw_print(out, "    d[%d] = t[%d];\n", k, results[1 + k]);
    tw_print(out, "    return t[%d];\n}\n\n#define FIT_CALLS %d\n", results[0], calls);
    return TALWEG_OK;
}

talweg_status tw_emit(tw_text *out, uint64_t *work, const tw_graph *graph, const int *results,
                      int count, bool fp64)
{
    bool *needed = calloc(graph->count, sizeof *needed);
    if (!needed)
        return TW_OUT_OF_MEMORY();
    for (int k = 0; k <= count; k++)
        needed[results[k]] = true;
    *work = 0;
    for (int i = graph->count - 1; i >= 0; i--) {
        const tw_node node = graph->nodes[i];
        for (int operand = 0; needed[i] && operand < tw_operand_count(node.operation); operand++)
            needed[node.operands[operand]] = true;
        if (needed[i] && node.varies)
            *work += is_function(node) ? FUNCTION_WORK : 1;
    }
    talweg_status status = print_prepare(out, graph, needed, fp64);
    if (status == TALWEG_OK)
        status = print_evaluate(out, graph, needed, results, count, fp64);
    free(needed);
    return status;
}
