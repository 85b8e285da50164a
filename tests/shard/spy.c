#include "shard/spy.h"

#include <mpi.h>
#include <signal.h>
#include <stdbool.h>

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

/* MPI_IN_PLACE must be given on all ranks or on none, which Open MPI does not check. */
static bool all_ranks_agree(bool in_place, MPI_Comm comm)
{
    int either[] = {in_place, !in_place};
    PMPI_Allreduce(MPI_IN_PLACE, either, 2, MPI_INT, MPI_LOR, comm);
    return either[0] != either[1];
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
    if (!all_ranks_agree(sendbuf == MPI_IN_PLACE, comm))
        return MPI_ERR_BUFFER;
    if (to_death > 0 && --to_death == 0)
        raise(SIGKILL);
    const int code =
        PMPI_Allgatherv(sendbuf, sendcount, sendtype, recvbuf, recvcounts, displs, recvtype, comm);
    return to_failure > 0 && --to_failure == 0 ? MPI_ERR_INTERN : code;
}
