#include "fit/graph.h"

#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/error.h"

enum {
    MAX_EXPANDED_POWER = 32
};

const tw_operation tw_operations[] = {
    [TW_ADD] = {NULL, "+", {"1", "1"}},
    [TW_SUBTRACT] = {NULL, "-", {"1", "-1"}},
    [TW_MULTIPLY] = {NULL, "*", {"v", "u"}},
    [TW_NEGATE] = {NULL, "-", {"-1"}},
    [TW_DIVIDE] = {NULL, "/", {"1 / v", "-f * (1 / v)"}},
    [TW_RECIPROCAL] = {NULL, "1 / ", {"-f * f"}},
    [TW_NAN_TO_ZERO] = {NULL, "tw_nan_to_zero", {"1"}},
    [TW_POWER] = {"pow power", "tw_pow", {"v * u^(v - 1)", "f * log(u)"}},
    [TW_SQRT] = {"sqrt", "sqrt", {"0.5 / f"}},
    {"exp", "tw_exp", {"f"}},
    {"expm1", "expm1", {"exp(u)"}},
    {"log ln", "tw_log", {"1 / u"}},
    {"log1p", "log1p", {"1 / (1 + u)"}},
    {"log2", "log2", {"1 / (u * log(2))"}},
    {"log10", "log10", {"1 / (u * log(10))"}},
    {"sin", "sin", {"cos(u)"}},
    {"cos", "cos", {"-sin(u)"}},
    {"tan", "tan", {"1 + f^2"}},
    {"asin arcsin", "asin", {"1 / sqrt((1 - u) * (1 + u))"}},
    {"acos arccos", "acos", {"-1 / sqrt((1 - u) * (1 + u))"}},
    {"atan arctan", "atan", {"1 / (1 + u^2)"}},
    {"atan2 arctan2", "atan2", {"v / (u^2 + v^2)", "-u / (u^2 + v^2)"}},
    {"sinh", "sinh", {"cosh(u)"}},
    {"cosh", "cosh", {"sinh(u)"}},
    {"tanh", "tanh", {"1 / cosh(u)^2"}},
    {"erf", "erf", {"2 / sqrt(pi) * exp(-u^2)"}},
    {"erfc", "erfc", {"-2 / sqrt(pi) * exp(-u^2)"}},
    {"abs fabs", "fabs", {"2 * step(u) - 1"}},
    {"min minimum", "tw_min", {"step(v - u)", "1 - step(v - u)"}},
    {"max maximum", "tw_max", {"step(u - v)", "1 - step(u - v)"}},
    {"step", "tw_step", {"0"}},
};
const int tw_operation_count = TW_COUNT(tw_operations);

static int find_or_add(tw_graph *graph, tw_node node)
{
    for (int i = 0; i < graph->count; i++) {
        const tw_node *old = &graph->nodes[i];
        if (old->operation == node.operation && old->operands[0] == node.operands[0] &&
            old->operands[1] == node.operands[1] && old->value == node.value)
            return i;
    }
    graph->failed = graph->failed || TW_MAKE_ROOM(graph->nodes, graph->count) != TALWEG_OK;
    if (graph->failed)
        return TW_ZERO;
    graph->nodes[graph->count] = node;
    return graph->count++;
}

talweg_status tw_graph_create(tw_graph *out)
{
    *out = (tw_graph){0};
    tw_leaf(out, TW_NUMBER, 0);
    tw_leaf(out, TW_NUMBER, 1);
    return out->failed ? TW_OUT_OF_MEMORY() : TALWEG_OK;
}

void tw_graph_free(tw_graph *graph)
{
    free(graph->nodes);
    *graph = (tw_graph){0};
}

int tw_leaf(tw_graph *graph, int operation, double value)
{
    return find_or_add(graph, (tw_node){operation, {0}, value, operation == TW_VARIABLE});
}

/* NaN unless the node is a number. */
static double number_at(const tw_graph *graph, int node)
{
    return graph->nodes[node].operation == TW_NUMBER ? graph->nodes[node].value : NAN;
}

/* Arithmetic on numbers is done here, in double. The result is NaN for anything else. */
static double fold(int operation, double u, double v)
{
    if (isnan(u) || isnan(v))
        return NAN;
    switch (operation) {
    case TW_ADD:
        return u + v;
    case TW_SUBTRACT:
        return u - v;
    case TW_MULTIPLY:
        return u * v;
    case TW_DIVIDE:
        return v == 0 ? NAN : u / v;
    case TW_NEGATE:
        return -u;
    case TW_POWER:
        return pow(u, v);
    default:
        return NAN;
    }
}

static int expand_power(tw_graph *graph, int base, int exponent)
{
    if (exponent < 0)
        return tw_apply(graph, TW_DIVIDE, TW_ONE, expand_power(graph, base, -exponent));
    if (exponent == 0)
        return TW_ONE;
    const int root = expand_power(graph, base, exponent / 2);
    const int square = tw_apply(graph, TW_MULTIPLY, root, root);
    return exponent % 2 ? tw_apply(graph, TW_MULTIPLY, square, base) : square;
}

/* Returns -1 if there is nothing simpler. */
static int simplify(tw_graph *graph, int operation, int u, int v)
{
    const double left = number_at(graph, u), right = number_at(graph, v);
    const double folded = fold(operation, left, right);
    if (isfinite(folded))
        return tw_leaf(graph, TW_NUMBER, folded);
    switch (operation) {
    case TW_ADD:
        return left == 0 ? v : right == 0 ? u : -1;
    case TW_MULTIPLY:
        if (left == 0 || right == 0)
            return TW_ZERO;
        return left == 1 ? v : right == 1 ? u : -1;
    case TW_DIVIDE:
        if (left == 1)
            return tw_apply(graph, TW_RECIPROCAL, v, 0);
        /* One division for all the points. */
        if (graph->nodes[u].varies && !graph->nodes[v].varies)
            return tw_apply(graph, TW_MULTIPLY, u, tw_apply(graph, TW_DIVIDE, TW_ONE, v));
        return -1;
    case TW_POWER:
        if (right == 0.5)
            return tw_apply(graph, TW_SQRT, u, 0);
        if (fabs(right) <= MAX_EXPANDED_POWER && right == floor(right))
            return expand_power(graph, u, (int)right);
        return -1;
    default:
        return -1;
    }
}

int tw_apply(tw_graph *graph, int operation, int u, int v)
{
    const int simpler = simplify(graph, operation, u, v);
    if (simpler >= 0)
        return simpler;
    const bool varies = graph->nodes[u].varies || graph->nodes[v].varies;
    return find_or_add(graph, (tw_node){operation, {u, v}, 0, varies});
}
