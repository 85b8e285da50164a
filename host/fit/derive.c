/* Reverse-mode differentiation, so that all the derivatives together cost a small multiple of the
 * formula, however many parameters it has. */
#include "fit/derive.h"

#include <stdlib.h>

#include "base/error.h"
#include "fit/formula.h"

typedef struct {
    bool wanted;          /* the node depends on a parameter that is fitted */
    int adjoint;          /* the derivative of the result by the node */
    bool may_be_infinite; /* although the result is finite */
} sensitivity;

static talweg_status derive_by_operand(int *out, tw_graph *graph, int index, int operand)
{
    const tw_node node = graph->nodes[index];
    tw_scope scope = {
        3, {{{"u", 1}, node.operands[0]}, {{"v", 1}, node.operands[1]}, {{"f", 1}, index}}};
    return tw_parse_formula(out, graph, &scope, tw_operations[node.operation].derivatives[operand]);
}

static talweg_status pass_down(sensitivity *found, tw_graph *graph, int index, int operand)
{
    const tw_node node = graph->nodes[index];
    const tw_node below = graph->nodes[node.operands[operand]];
    sensitivity *target = &found[node.operands[operand]];
    if (!target->wanted)
        return TALWEG_OK;
    int factor;
    TW_TRY(derive_by_operand(&factor, graph, index, operand));
    int term = tw_apply(graph, TW_MULTIPLY, found[index].adjoint, factor);
    const bool may_be_infinite = found[index].may_be_infinite || node.operation >= TW_DIVIDE;
    if (may_be_infinite && node.varies && !below.varies)
        /* The chain rule meets 0 times infinity in (x / k)^n at x = 0, and in 1 / (1 + exp(k x))
         * where that overflows. The model does not depend on k at such a point. */
        term = tw_apply(graph, TW_NAN_TO_ZERO, term, 0);
    else
        target->may_be_infinite |= may_be_infinite;
    target->adjoint = tw_apply(graph, TW_ADD, target->adjoint, term);
    return TALWEG_OK;
}

static talweg_status sweep(int *out, sensitivity *found, tw_graph *graph, int result, int count)
{
    for (int i = 0; i <= result; i++) {
        const tw_node node = graph->nodes[i];
        found[i].wanted = node.operation == TW_PARAMETER
                              ? node.value < count
                              : found[node.operands[0]].wanted || found[node.operands[1]].wanted;
    }
    for (int k = 0; k < count; k++)
        out[k] = TW_ZERO;
    found[result].adjoint = TW_ONE;
    for (int i = result; i >= 0; i--) {
        const tw_node node = graph->nodes[i];
        if (node.operation == TW_PARAMETER && found[i].wanted)
            out[(int)node.value] = found[i].adjoint;
        for (int operand = 0; operand < tw_operand_count(node.operation); operand++)
            TW_TRY(pass_down(found, graph, i, operand));
    }
    return graph->failed ? TW_OUT_OF_MEMORY() : TALWEG_OK;
}

talweg_status tw_derive(int *out, tw_graph *graph, int result, int count)
{
    sensitivity *found = calloc(result + 1, sizeof *found);
    if (!found)
        return TW_OUT_OF_MEMORY();
    const talweg_status status = sweep(out, found, graph, result, count);
    free(found);
    return status;
}
