/* Parameters and gradients that live in the host's memory, as a CPU framework's do. */
#ifndef TALWEG_HOST_H
#define TALWEG_HOST_H

#include <talweg/opencl.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct talweg_loan talweg_loan;

/* The values are in their roles' storage formats, row-major, at any address. */
typedef struct {
    talweg_tensor *tensor;
    void *param;
    void *grad;          /* NULL sits the tensor out of the loan's first step */
    const int32_t *rows; /* in a sparse group: the rows that `grad` holds, */
    size_t row_count;    /* and their number */
} talweg_host_tensor;

/* Whether the device works on the host's own memory, as a CPU or a built-in GPU does. */
TALWEG_API bool talweg_device_shares_memory(const talweg_device *device);

/* A loan for one talweg_step, whose status it returns once the memory holds the result. It copies
 * only what the step touches: the named rows of a sparse tensor, and no parameters that rest. After
 * talweg_step_begin it calls talweg_step_tensor instead, for each tensor that has a gradient. */
TALWEG_API talweg_status talweg_step_host(talweg_optimizer *opt, const talweg_host_tensor *tensors,
                                          size_t count);

/* Hands host memory to allocated tensors. A role that was promised, by talweg_bind with a NULL
 * buffer, uses the memory in place. A role in Talweg's own buffers gets a copy, which the driver
 * may wait for. Leave the memory alone, and the optimizer alive, until talweg_reclaim. Between
 * loans, calls that need the parameters are refused. Weights that were loaded before the first loan
 * replace the memory's. */
TALWEG_API talweg_status talweg_lend(talweg_loan **out, talweg_optimizer *opt,
                                     const talweg_host_tensor *tensors, size_t count);
/* Waits until the memory holds the parameters as they are now, and any gradients that were
 * cleared. The loan ends even if the call fails. It may be NULL. */
TALWEG_API talweg_status talweg_reclaim(talweg_loan *loan);

#ifdef __cplusplus
}
#endif

#endif
