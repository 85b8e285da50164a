/* Reading a formula into a graph. */
#ifndef TW_FIT_FORMULA_H
#define TW_FIT_FORMULA_H

#include "fit/graph.h"
#include "fit/names.h"

/* What the names in a formula mean. */
typedef struct {
    int count;
    struct {
        tw_word name;
        int node;
        bool used; /* set by tw_parse_formula */
    } entries[TALWEG_MAX_FIT_VARIABLES + TALWEG_MAX_FIT_PARAMETERS];
} tw_scope;

/* `out` gets the node of the result. An entry whose name is empty takes the formula's first name
 * that is otherwise unknown. A mistake's message ends with a line that points at its place. */
talweg_status tw_parse_formula(int *out, tw_graph *graph, tw_scope *scope, const char *text);

#endif
