/* The exact derivatives of a formula. */
#ifndef TW_FIT_DERIVE_H
#define TW_FIT_DERIVE_H

#include "fit/graph.h"

/* Adds to the graph the derivatives of `result` by the first `count` parameters, and gives their
 * nodes in `out`. */
talweg_status tw_derive(int *out, tw_graph *graph, int result, int count);

#endif
