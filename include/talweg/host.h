/** @file
 * Parameters and gradients that live in host memory, as those of a CPU framework do.
 *
 * A role that was bound to NULL with talweg_bind() uses your memory in place. A role in Talweg's
 * own buffers is copied to the device and back. Memory that a step writes must not overlap, and a
 * gradient that overlaps anything is copied. */
#ifndef TALWEG_HOST_H
#define TALWEG_HOST_H

#include <talweg/opencl.h>

#ifdef __cplusplus
extern "C" {
#endif

/** @name Stepping arrays in host memory */

/** A tensor's arrays in host memory: row-major, in their storage formats, at any address. */
typedef struct {
    talweg_tensor *tensor; /**< An allocated tensor. */
    void *param;           /**< Its parameters. */
    void *grad;            /**< Its gradient. NULL leaves the tensor out of the next step. */
    const int32_t *rows;   /**< In a sparse group: the indices of the rows that `grad` holds. */
    size_t row_count;      /**< The number of those rows. */
} talweg_host_tensor;

/** Returns whether the device works on the host's own memory, as a CPU or a built-in GPU does. */
TALWEG_API bool talweg_device_shares_memory(const talweg_device *device);

/** Takes one step on the arrays of `count` tensors, and waits until they hold the result.
 *
 * It copies only what the step touches: the named rows of a sparse tensor, and nothing of a tensor
 * that is left out. In a step that talweg_step_begin() opened, it acts as talweg_step_tensor() for
 * each tensor that has a gradient. Tensors then share launches if they are given in the order in
 * which they were added.
 * @return What talweg_lend() or talweg_step() would. */
TALWEG_API talweg_status talweg_step_host(talweg_optimizer *opt, const talweg_host_tensor *tensors,
                                          size_t count);

/** Like talweg_step_host() followed by talweg_get_progress(), but it waits only once.
 * @param progress Has room for all allocated tensors, or is NULL. In an open step it must be NULL.
 */
TALWEG_API talweg_status talweg_step_host_with_progress(talweg_optimizer *opt,
                                                        const talweg_host_tensor *tensors,
                                                        size_t count, talweg_progress *progress);

/** Gives the address of an array's elements, from the object that a framework has for the array. */
typedef void *(*talweg_address_of)(void *object);

/** Returns whether `address_of` still gives each of `count` objects its entry in `addresses`.
 *
 * A binding has to know that before it steps the same arrays again, and a loop in an interpreter
 * can take longer than the step. If a pointer is NULL, it is true only of no arrays. */
TALWEG_API bool talweg_arrays_are_at(void *const *addresses, void *const *objects, size_t count,
                                     talweg_address_of address_of);

/** @name Loans */

/** Host memory that Talweg may use until it is reclaimed. */
typedef struct talweg_loan talweg_loan;

/** Lends the arrays of `count` tensors to the optimizer, for calls that need the parameters, such
 * as a save, a load, a swap or a step. Such calls are refused between loans.
 *
 * Until talweg_reclaim(), do not touch the arrays or destroy the optimizer. Weights that were
 * loaded before a tensor's first loan replace those in its array. The driver may wait for copies.
 * @retval TALWEG_INVALID A tensor is not allocated, is in another optimizer, is on loan already or
 *     has no parameters. */
TALWEG_API talweg_status talweg_lend(talweg_loan **out, talweg_optimizer *opt,
                                     const talweg_host_tensor *tensors, size_t count);

/** Ends a loan, which may be NULL. It waits until the arrays hold the current parameters, and any
 * gradients that were cleared. The loan ends even if the call fails. */
TALWEG_API talweg_status talweg_reclaim(talweg_loan *loan);

/** @name State in your own memory */

/** Provides host memory for the optimizer's state, in slabs. A slab holds one role of many tensors.
 */
typedef struct {
    /** Returns zeroed memory that is aligned to 4,096 bytes, or NULL if there is none. */
    void *(*allocate)(size_t bytes, void *user);
    /** Tells you that Talweg is done with a slab. You may go on using it. */
    void (*release)(void *slab, void *user);
    /** Passed to both functions. */
    void *user;
} talweg_allocator;

/** Makes the optimizer keep its state in slabs from `allocator`, which is copied.
 *
 * Talweg uses all slabs during any loan, even one of no tensors, and while a step is open. At other
 * times you may read and change them, and calls that launch a kernel, such as a step, are refused.
 * @retval TALWEG_INVALID The optimizer has an allocated tensor already. */
TALWEG_API talweg_status talweg_set_allocator(talweg_optimizer *opt,
                                              const talweg_allocator *allocator);

/** Finds a role in your slabs. As after talweg_get_view(), the role then stays in that place.
 * @param out Receives its address and format.
 * @param slab Receives its slab, or NULL for a role that only talweg_read() can give: a scalar, the
 *     master weights, an offset from the weights, or an average that is not up to date in memory.
 * @retval TALWEG_INVALID The tensor is not allocated. */
TALWEG_API talweg_status talweg_locate(talweg_stored *out, void **slab, talweg_tensor *tensor,
                                       const char *role);

#ifdef __cplusplus
}
#endif

#endif
