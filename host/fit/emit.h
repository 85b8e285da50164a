/* A graph as OpenCL C. Nothing of the user's text is in it. */
#ifndef TW_FIT_EMIT_H
#define TW_FIT_EMIT_H

#include "base/text.h"
#include "fit/graph.h"

/* Prints what stands in for kernels/fit/model.cl. `results` has the node of the value, then those
 * of `count` derivatives. `work` gets a rough count of the instructions for one point. */
talweg_status tw_emit(tw_text *out, uint64_t *work, const tw_graph *graph, const int *results,
                      int count, bool fp64);

#endif
