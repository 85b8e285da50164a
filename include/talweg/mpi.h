/** @file
 * Data-parallel training over MPI, with one process for each device. Link libtalweg_mpi.
 *
 * Both calls are collective, and shard.h lists the others that become so. A collective call from a
 * thread that MPI's thread level does not allow gives TALWEG_INVALID on that rank, and counts as
 * never made. A failure of MPI gives TALWEG_IO_ERROR. */
#ifndef TALWEG_MPI_H
#define TALWEG_MPI_H

#include <mpi.h>

#include <talweg/shard.h>

/* These calls are in a library of their own. */
#if defined(_WIN32) && defined(TALWEG_MPI_EXPORTS)
#define TALWEG_MPI_API __declspec(dllexport)
#else
#define TALWEG_MPI_API TALWEG_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/** Like talweg_device_open(), but the ranks of `comm` on one machine get different devices: the
 * best match, and then the others of its platform and kind. Surplus ranks share devices. */
TALWEG_MPI_API talweg_status talweg_mpi_device_open(talweg_device **out, const char *selector,
                                                    MPI_Comm comm);

/** Shards an optimizer over the ranks of `comm`. From now on a step averages the ranks' gradients,
 * and each rank keeps the state for its share of the parameters.
 *
 * All ranks go on from rank 0's parameters, state and counts. If you join before talweg_allocate(),
 * the whole state never has to fit on one device. Talweg uses a duplicate of `comm`, so destroy the
 * optimizer before MPI_Finalize. With one rank, the call only checks its arguments.
 * @param options NULL, or as in "bucket_bytes=8e6".
 * @retval TALWEG_INVALID The ranks' groups, options or tensors differ, a group has sparse=true, or
 *     the optimizer has joined already. */
TALWEG_MPI_API talweg_status talweg_mpi_join(talweg_optimizer *opt, MPI_Comm comm,
                                             const char *options);

#ifdef __cplusplus
}
#endif

#endif
