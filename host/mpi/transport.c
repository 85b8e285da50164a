/* All of libtalweg_mpi: MPI's collectives as a transport. A channel is a communicator's integer
 * handle, so opening one allocates nothing that could fail on one rank alone. */
#include <talweg/mpi.h>

static const char *failure_of(int code)
{
    static _Thread_local char text[MPI_MAX_ERROR_STRING];
    int length;
    if (code == MPI_SUCCESS)
        return NULL;
    return MPI_Error_string(code, text, &length) == MPI_SUCCESS ? text : "MPI failed";
}

/* Any other call of MPI would end the process then. */
static const char *check_running(void)
{
    int initialized, finalized;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (!initialized)
        return "MPI is not running; call MPI_Init first";
    return finalized ? "MPI_Finalize has been called" : NULL;
}

#define CALL(call) (check_running() ? check_running() : failure_of(call))

static MPI_Comm comm_of(uintptr_t channel)
{
    return MPI_Comm_f2c((MPI_Fint)channel);
}

static int find_place(talweg_place *place, MPI_Comm comm)
{
    MPI_Comm node;
    MPI_Comm_rank(comm, &place->rank);
    MPI_Comm_size(comm, &place->size);
    const int code = MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    if (code != MPI_SUCCESS)
        return code;
    MPI_Comm_rank(node, &place->node_rank);
    return MPI_Comm_free(&node);
}

static const char *open_channel(uintptr_t *channel, talweg_place *place, void *source)
{
    MPI_Comm given = *(MPI_Comm *)source, own;
    if (given == MPI_COMM_NULL)
        return "the communicator is MPI_COMM_NULL";
    int is_inter = 0;
    const char *failure = CALL(MPI_Comm_test_inter(given, &is_inter));
    if (is_inter)
        return "the communicator links two groups; join them with MPI_Intercomm_merge";
    if (failure || (failure = failure_of(MPI_Comm_dup(given, &own))))
        return failure;
    MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
    failure = failure_of(find_place(place, own));
    if (failure)
        MPI_Comm_free(&own);
    else
        *channel = (uintptr_t)MPI_Comm_c2f(own);
    return failure;
}

static void close_channel(uintptr_t channel)
{
    if (check_running())
        return;
    MPI_Comm own = comm_of(channel);
    MPI_Comm_free(&own);
}

static const char *broadcast(uintptr_t channel, void *data, int bytes, int root)
{
    return CALL(MPI_Bcast(data, bytes, MPI_BYTE, root, comm_of(channel)));
}

static const char *all_reduce(uintptr_t channel, void *data, int count, talweg_reduction how)
{
    const struct {
        MPI_Datatype type;
        MPI_Op operation;
    } ways[] = {
        [TALWEG_MAX_OF_UINT64S] = {MPI_UINT64_T, MPI_MAX},
        [TALWEG_SUM_OF_DOUBLES] = {MPI_DOUBLE, MPI_SUM},
        [TALWEG_OR_OF_BYTES] = {MPI_BYTE, MPI_BOR},
    };
    return CALL(MPI_Allreduce(MPI_IN_PLACE, data, count, ways[how].type, ways[how].operation,
                              comm_of(channel)));
}

static const char *reduce_scatter(uintptr_t channel, const float *all, float *mine,
                                  const int *counts)
{
    return CALL(MPI_Reduce_scatter(all, mine, counts, MPI_FLOAT, MPI_SUM, comm_of(channel)));
}

static const char *all_gather(uintptr_t channel, const void *mine, int my_bytes, void *all,
                              const int *bytes, const int *offsets)
{
    return CALL(MPI_Allgatherv(mine ? mine : MPI_IN_PLACE, my_bytes, MPI_BYTE, all, bytes, offsets,
                               MPI_BYTE, comm_of(channel)));
}

static const talweg_transport transport = {open_channel, close_channel,  broadcast,
                                           all_reduce,   reduce_scatter, all_gather};

talweg_status talweg_mpi_device_open(talweg_device **out, const char *selector, MPI_Comm comm)
{
    return talweg_device_open_among(out, selector, &transport, &comm);
}

talweg_status talweg_mpi_join(talweg_optimizer *opt, MPI_Comm comm, const char *options)
{
    return talweg_join(opt, &transport, &comm, options);
}
