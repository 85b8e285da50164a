/* Data-parallel training with sharded state, whatever carries the bytes. mpi.h does it over MPI.
 *
 * Once an optimizer has joined, some of its calls are collective: every rank makes them, in the
 * same order, and if one rank fails, all do. They are talweg_allocate, the steps, talweg_ascend,
 * both swaps, the saves and loads, talweg_optimizer_destroy, and talweg_read of a sharded role. So
 * are talweg_set_steps, talweg_set_clip_average, talweg_stats_write and talweg_write of any role
 * but "grad" and "row_mask", which take rank 0's values. */
#ifndef TALWEG_SHARD_H
#define TALWEG_SHARD_H

#include <talweg/talweg.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TALWEG_MAX_PROCESSES 16384

/* This rank's gradients are means over `count` samples, from the next step on, and weigh
 * accordingly. It starts at 1. With 0 they are not read. */
TALWEG_API talweg_status talweg_set_samples(talweg_optimizer *opt, uint64_t count);
/* Collective. Gives every rank the parameters of rank 0, which has changed them in its buffers. */
TALWEG_API talweg_status talweg_broadcast_params(talweg_optimizer *opt);

#define TALWEG_PARTIAL_SUMS 4

/* `partials` has a row of TALWEG_PARTIAL_SUMS for each of `count` tensors, in the order of
 * talweg_tensor_at. This adds up the rows of the whole model into `totals`, which must come out the
 * same in every process. A tensor that several processes hold counts once. False fails the step. */
typedef bool talweg_sum_joiner(double *totals, const double *partials, size_t count, void *user);

/* For a framework that shards the model itself, and gives each process an optimizer that has not
 * joined, with its shards as tensors. Every sum over all tensors, such as the gradient's norm, then
 * goes through `joiner`. NULL undoes this. */
TALWEG_API talweg_status talweg_join_sums(talweg_optimizer *opt, talweg_sum_joiner *joiner,
                                          void *user);

#define TALWEG_TENSOR_SUMS 3

/* `sums` has a row of TALWEG_TENSOR_SUMS for each of `count` tensors, in the order of
 * talweg_tensor_at. This replaces each row with its sum over the processes that hold other shards
 * of that tensor. False fails the step. */
typedef bool talweg_tensor_joiner(double *sums, size_t count, void *user);

/* For the same kind of framework: adaptive_clip and monitor then use the norms of whole tensors,
 * and not those of this process's shards. NULL undoes this. Fails with TALWEG_INVALID if the
 * optimizer has joined. */
TALWEG_API talweg_status talweg_join_tensor_sums(talweg_optimizer *opt,
                                                 talweg_tensor_joiner *joiner, void *user);

/* The rest is for a library that brings a transport. */

typedef struct {
    int rank, size;
    int node_rank; /* among the ranks on this machine */
} talweg_place;

typedef enum {
    TALWEG_MAX_OF_UINT64S,
    TALWEG_SUM_OF_DOUBLES,
    TALWEG_OR_OF_BYTES,
} talweg_reduction;

/* Each works as its namesake in MPI and blocks. It returns NULL, or what went wrong. */
typedef struct {
    /* Makes a channel of Talweg's own among the ranks of `source`. */
    const char *(*open)(uintptr_t *channel, talweg_place *place, void *source);
    void (*close)(uintptr_t channel);
    const char *(*broadcast)(uintptr_t channel, void *data, int bytes, int root);
    const char *(*all_reduce)(uintptr_t channel, void *data, int count, talweg_reduction how);
    const char *(*reduce_scatter)(uintptr_t channel, const float *all, float *mine,
                                  const int *counts);
    /* With a NULL `mine`, this rank's bytes are in `all` already. */
    const char *(*all_gather)(uintptr_t channel, const void *mine, int my_bytes, void *all,
                              const int *bytes, const int *offsets);
} talweg_transport;

/* As talweg_mpi_device_open and talweg_mpi_join. */
TALWEG_API talweg_status talweg_device_open_among(talweg_device **out, const char *selector,
                                                  const talweg_transport *transport, void *source);
TALWEG_API talweg_status talweg_join(talweg_optimizer *opt, const talweg_transport *transport,
                                     void *source, const char *options);

#ifdef __cplusplus
}
#endif

#endif
