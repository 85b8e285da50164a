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
 * talweg_step_begin it calls talweg_step_tensor instead, for each tensor that has a gradient.
 * Tensors then share launches if they are given in the order in which they were added. */
TALWEG_API talweg_status talweg_step_host(talweg_optimizer *opt, const talweg_host_tensor *tensors,
                                          size_t count);
/* The same, and then talweg_get_progress for every tensor, within the one wait. `progress` may be
 * NULL, and must be after talweg_step_begin. */
TALWEG_API talweg_status talweg_step_host_with_progress(talweg_optimizer *opt,
                                                        const talweg_host_tensor *tensors,
                                                        size_t count, talweg_progress *progress);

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

/* Memory of the caller's for the state. A slab holds one role of many tensors. */
typedef struct {
    /* Returns zeroed memory that is aligned to 4,096 bytes, or NULL if there is none. */
    void *(*allocate)(size_t bytes, void *user);
    /* Says that Talweg is done with a slab. The caller may go on using it. */
    void (*release)(void *slab, void *user);
    void *user;
} talweg_allocator;

/* Keeps the state in slabs from `allocator`, which is copied. Every loan lends all of them, and so
 * does talweg_step_begin until talweg_step_end. At any other time they are the caller's to read and
 * change, and calls that launch a kernel, such as a step, are refused.
 * Fails with TALWEG_INVALID once the optimizer has an allocated tensor. */
TALWEG_API talweg_status talweg_set_allocator(talweg_optimizer *opt,
                                              const talweg_allocator *allocator);
/* Says in which `slab` a role lies, where in it and in what format. As under talweg_get_view, the
 * role then stays there. `*slab` is NULL for a role that only talweg_read can work out: a scalar,
 * a master, an offset from the weights, or an average that no step has filled yet, or that lags.
 * Fails with TALWEG_INVALID for an unknown role, or a tensor that is not allocated. */
TALWEG_API talweg_status talweg_locate(talweg_stored *out, void **slab, talweg_tensor *tensor,
                                       const char *role);

#ifdef __cplusplus
}
#endif

#endif
