/* entry.c makes a library a layer of the OpenCL loader. */
#ifndef TESTS_LAYER_ENTRY_H
#define TESTS_LAYER_ENTRY_H

#include <CL/cl_layer.h>

/* Each layer defines this. The loader passes the calls that have no hook straight to `target`. It
 * is hidden, since a process may hold two layers. */
__attribute__((visibility("hidden"))) const cl_icd_dispatch *
layer_hooks(const cl_icd_dispatch *target);

#endif
