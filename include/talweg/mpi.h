/* Data-parallel training over MPI, one process a device. Link libtalweg_mpi. Both calls are
 * collective, and shard.h says which others then are. A collective call from a thread that MPI's
 * thread level does not allow is refused. */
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

/* As talweg_device_open, but the ranks on a machine take the fitting devices in turn. */
TALWEG_MPI_API talweg_status talweg_mpi_device_open(talweg_device **out, const char *selector,
                                                    MPI_Comm comm);

/* From now on a step averages the ranks' gradients, and each rank keeps the state of its share of
 * the parameters. All go on from rank 0's values. Join before talweg_allocate, and the whole state
 * never has to fit. `options` is NULL, or as in "bucket_bytes=8e6". Talweg works on a duplicate of
 * `comm`; destroy the optimizer before MPI_Finalize. */
TALWEG_MPI_API talweg_status talweg_mpi_join(talweg_optimizer *opt, MPI_Comm comm,
                                             const char *options);

#ifdef __cplusplus
}
#endif

#endif
