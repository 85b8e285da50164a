/* A formula and its derivatives, as a graph of operations in which equal terms are one node. */
#ifndef TW_FIT_GRAPH_H
#define TW_FIT_GRAPH_H

#include <talweg/fit.h>

typedef struct {
    const char *names; /* "asin arcsin"; NULL unless a formula can call it */
    const char *code;  /* in OpenCL C: a function, or an operator */
    /* By each operand, as formulas in the operands u and v and the result f. */
    const char *derivatives[2];
} tw_operation;

/* Indices into tw_operations, where the other functions follow these. */
enum {
    TW_NUMBER,
    TW_VARIABLE,
    TW_PARAMETER,
    TW_ADD,
    TW_SUBTRACT,
    TW_MULTIPLY,
    TW_NEGATE,
    TW_DIVIDE, /* this and all later ones can turn an infinity into a finite number */
    TW_RECIPROCAL,
    TW_NAN_TO_ZERO,
    TW_POWER,
    TW_SQRT,
};

extern const tw_operation tw_operations[];
extern const int tw_operation_count;

static inline int tw_operand_count(int operation)
{
    const char *const *derivatives = tw_operations[operation].derivatives;
    return (derivatives[0] != NULL) + (derivatives[1] != NULL);
}

/* A node is known by its index, and comes after its operands. */
typedef struct {
    int operation;
    int operands[2];
    double value; /* a number, or the index of a variable or parameter */
    bool varies;  /* from point to point */
} tw_node;

/* It starts zeroed. For want of memory, a function sets `failed` and returns node 0. */
typedef struct {
    tw_node *nodes;
    int count;
    bool failed;
} tw_graph;

enum {
    TW_ZERO, /* the first two nodes */
    TW_ONE
};

talweg_status tw_graph_create(tw_graph *out);
void tw_graph_free(tw_graph *graph);

int tw_leaf(tw_graph *graph, int operation, double value);
/* The node of an operation, or of a cheaper equivalent. `v` is 0 if it has only one operand. */
int tw_apply(tw_graph *graph, int operation, int u, int v);

#endif
