#include "ranks.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int rank, size = 1;

size_t ranks_count(void)
{
    return size;
}

size_t ranks_mine(void)
{
    return rank;
}

/* Outside a launcher, MPI would start a daemon and open ports for one process. */
static bool is_launched(void)
{
    return getenv("PMIX_RANK") || getenv("PMI_RANK");
}

#ifdef WITH_MPI
#include <talweg/mpi.h>

enum {
    PATIENCE_SECONDS = 3 /* for the others to meet the same failure */
};

static MPI_Comm failures = MPI_COMM_NULL;

static void silence(int descriptor)
{
    const int nowhere = open("/dev/null", O_WRONLY);
    if (nowhere < 0)
        return;
    dup2(nowhere, descriptor);
    close(nowhere);
}

bool ranks_start(void)
{
    if (!is_launched())
        return true;
    int threading;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_dup(MPI_COMM_WORLD, &failures);
    if (rank > 0) {
        /* An error waits here until ranks_fail knows whether rank 0 has shown it too. */
        static char held[1 << 14];
        setvbuf(stderr, held, _IOFBF, sizeof held);
        silence(STDOUT_FILENO);
    }
    return true;
}

void ranks_fail(void)
{
    if (size == 1)
        return;
    MPI_Request all_failed;
    MPI_Ibarrier(failures, &all_failed);
    int done = 0;
    for (const double end = MPI_Wtime() + PATIENCE_SECONDS; !done && MPI_Wtime() < end;) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        MPI_Test(&all_failed, &done, MPI_STATUS_IGNORE);
    }
    if (!done) {
        fflush(stderr);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    if (rank > 0)
        silence(STDERR_FILENO);
}

void ranks_stop(void)
{
    if (failures == MPI_COMM_NULL)
        return;
    MPI_Comm_free(&failures);
    MPI_Finalize();
}

talweg_status ranks_open_device(talweg_device **out, const char *selector)
{
    return size > 1 ? talweg_mpi_device_open(out, selector, MPI_COMM_WORLD)
                    : talweg_device_open(out, selector);
}

talweg_status ranks_join(talweg_optimizer *opt)
{
    return size > 1 ? talweg_mpi_join(opt, MPI_COMM_WORLD, NULL) : TALWEG_OK;
}

double ranks_sum(double mine)
{
    if (size > 1)
        MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return mine;
}

#else

bool ranks_start(void)
{
    return !is_launched() || FAIL("this talweg-train was built without MPI, so each rank would "
                                  "train alone; install MPI and build it again");
}

void ranks_fail(void)
{
}

void ranks_stop(void)
{
}

talweg_status ranks_open_device(talweg_device **out, const char *selector)
{
    return talweg_device_open(out, selector);
}

talweg_status ranks_join(talweg_optimizer *opt)
{
    (void)opt;
    return TALWEG_OK;
}

double ranks_sum(double mine)
{
    return mine;
}

#endif
