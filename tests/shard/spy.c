#include "shard/spy.h"

#include <mpi.h>
#include <signal.h>

static traffic seen;
static long to_failure, to_death;

traffic spy_take_traffic(void)
{
    const traffic taken = seen;
    seen = (traffic){0};
    return taken;
}

void spy_fail_gathering(long nth)
{
    to_failure = nth;
}

void spy_die_in_gathering(long nth)
{
    to_death = nth;
}

static void note(size_t *total, const int *counts, size_t size, MPI_Comm comm)
{
    int ranks;
    PMPI_Comm_size(comm, &ranks);
    size_t bytes = 0;
    for (int rank = 0; rank < ranks; rank++)
        bytes += counts[rank] * size;
    *total += bytes;
    seen.largest = bytes > seen.largest ? bytes : seen.largest;
}

int MPI_Reduce_scatter(const void *sendbuf, void *recvbuf, const int recvcounts[],
                       MPI_Datatype datatype, MPI_Op op, MPI_Comm comm)
{
    note(&seen.reduced, recvcounts, sizeof(float), comm);
    return PMPI_Reduce_scatter(sendbuf, recvbuf, recvcounts, datatype, op, comm);
}

int MPI_Allgatherv(const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf,
                   const int recvcounts[], const int displs[], MPI_Datatype recvtype, MPI_Comm comm)
{
    note(&seen.gathered, recvcounts, 1, comm);
    if (to_death > 0 && --to_death == 0)
        raise(SIGKILL);
    const int code =
        PMPI_Allgatherv(sendbuf, sendcount, sendtype, recvbuf, recvcounts, displs, recvtype, comm);
    return to_failure > 0 && --to_failure == 0 ? MPI_ERR_INTERN : code;
}
