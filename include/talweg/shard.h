/** @file
 * Data-parallel training with sharded state, over any transport. mpi.h provides MPI.
 *
 * Once an optimizer has joined, these calls are collective. Every rank must make them in the same
 * order, and if one rank fails, all get its status and message:
 *
 * - talweg_allocate(), talweg_reformat() and talweg_optimizer_destroy();
 * - steps, talweg_ascend(), both swaps, saves and loads;
 * - talweg_read() of a sharded role, which gives every rank all of it;
 * - talweg_set_steps() and the other setters of counts, talweg_set_clip_average(),
 *   talweg_stats_write(), and talweg_write() of any role but "grad" and "row_mask". These take rank
 *   0's values, and the other ranks may pass NULL to talweg_write(). */
#ifndef TALWEG_SHARD_H
#define TALWEG_SHARD_H

#include <talweg/talweg.h>

#ifdef __cplusplus
extern "C" {
#endif

/** @name Sharded optimizers */

#define TALWEG_MAX_PROCESSES 16384 /**< Ranks in one job. */

/** Says that this rank's gradients are means over `count` samples, from the next step on. That is
 * their weight in the mean over all ranks. It starts at 1, and with 0 they are not read. */
TALWEG_API talweg_status talweg_set_samples(talweg_optimizer *opt, uint64_t count);

/** Copies rank 0's parameters to all ranks. It is collective. Call it after rank 0 has changed them
 * through a view or a bound buffer. */
TALWEG_API talweg_status talweg_broadcast_params(talweg_optimizer *opt);

/** @name Frameworks that shard the model themselves
 * Such a framework gives each process an ordinary optimizer, whose tensors are that process's
 * shards. These calls give TALWEG_INVALID for an optimizer that has joined. */

#define TALWEG_PARTIAL_SUMS 4 /**< Sums for each tensor that a #talweg_sum_joiner gets. */

/** Adds up sums over the whole model. A tensor that several processes hold must count once.
 * @param totals Receives TALWEG_PARTIAL_SUMS totals, which must be the same in every process.
 * @param partials TALWEG_PARTIAL_SUMS sums for each of this process's `count` tensors, in the order
 *     of talweg_tensor_at().
 * @return False to fail the step. */
typedef bool talweg_sum_joiner(double *totals, const double *partials, size_t count, void *user);

/** Passes every sum over all tensors, such as the gradient norm, through `joiner`, which also gets
 * `user`. A NULL `joiner` undoes this. */
TALWEG_API talweg_status talweg_join_sums(talweg_optimizer *opt, talweg_sum_joiner *joiner,
                                          void *user);

#define TALWEG_TENSOR_SUMS 3 /**< Sums for each tensor that a #talweg_tensor_joiner gets. */

/** Adds up each tensor's sums over the processes that hold its shards.
 * @param sums TALWEG_TENSOR_SUMS sums for each of `count` tensors, in the order of
 *     talweg_tensor_at(). Replace each with its total.
 * @return False to fail the step. */
typedef bool talweg_tensor_joiner(double *sums, size_t count, void *user);

/** Makes adaptive_clip and monitor use the norms of whole tensors, by passing their sums through
 * `joiner`, which also gets `user`. A NULL `joiner` undoes this. */
TALWEG_API talweg_status talweg_join_tensor_sums(talweg_optimizer *opt,
                                                 talweg_tensor_joiner *joiner, void *user);

/** @name Transports other than MPI */

/** A process's place in a job. */
typedef struct {
    int rank;      /**< Its number, from 0. */
    int size;      /**< The number of processes. */
    int node_rank; /**< Its number among the processes on its machine. */
} talweg_place;

/** The element type and the operation of an all-reduce. */
typedef enum {
    TALWEG_MAX_OF_UINT64S, /**< The maximum of `uint64_t` values. */
    TALWEG_SUM_OF_DOUBLES, /**< The sum of `double` values. */
    TALWEG_OR_OF_BYTES,    /**< The bitwise OR of bytes. */
} talweg_reduction;

/** The collectives that sharding needs. Each blocks, and returns NULL or an error message. */
typedef struct {
    /** Makes a channel for Talweg's use among the ranks of `source`, and fills in `place`. */
    const char *(*open)(uintptr_t *channel, talweg_place *place, void *source);
    /** Frees a channel. */
    void (*close)(uintptr_t channel);
    /** Like MPI_Bcast. */
    const char *(*broadcast)(uintptr_t channel, void *data, int bytes, int root);
    /** Like MPI_Allreduce, in place. */
    const char *(*all_reduce)(uintptr_t channel, void *data, int count, talweg_reduction how);
    /** Like MPI_Reduce_scatter, with a sum. */
    const char *(*reduce_scatter)(uintptr_t channel, const float *all, float *mine,
                                  const int *counts);
    /** Like MPI_Allgatherv. If `mine` is NULL, this rank's bytes are in `all` already. */
    const char *(*all_gather)(uintptr_t channel, const void *mine, int my_bytes, void *all,
                              const int *bytes, const int *offsets);
} talweg_transport;

/** Like talweg_mpi_device_open(), over `transport`, whose `open` gets `source`. */
TALWEG_API talweg_status talweg_device_open_among(talweg_device **out, const char *selector,
                                                  const talweg_transport *transport, void *source);

/** Like talweg_mpi_join(), over `transport`, whose `open` gets `source`. */
TALWEG_API talweg_status talweg_join(talweg_optimizer *opt, const talweg_transport *transport,
                                     void *source, const char *options);

#ifdef __cplusplus
}
#endif

#endif
