/* All of libtalweg_mpi: MPI's collectives as a transport. A channel is a communicator's integer
 * handle, so opening one allocates nothing that could fail on one rank alone. */
#include <stdatomic.h>

#include <talweg/mpi.h>

static const char *failure_of(int code)
{
    static _Thread_local char text[MPI_MAX_ERROR_STRING];
    int length;
    if (code == MPI_SUCCESS)
        return NULL;
    return MPI_Error_string(code, text, &length) == MPI_SUCCESS ? text : "MPI failed";
}

/* Threads that are in MPI on Talweg's behalf. */
static atomic_int callers;

/* Says why this thread may not call MPI now. The queries that it makes are always allowed, and any
 * other call would end the process or corrupt MPI's state. */
static const char *enter(void)
{
    int initialized, finalized, level, is_main;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (!initialized)
        return "MPI is not running; call MPI_Init first";
    if (finalized)
        return "MPI_Finalize has been called";
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    if (level < MPI_THREAD_SERIALIZED && !is_main)
        return "only the thread that started MPI may use it; call Talweg from that thread, or ask "
               "MPI_Init_thread for MPI_THREAD_SERIALIZED";
    if (callers++ > 0 && level < MPI_THREAD_MULTIPLE) {
        callers--;
        return "another thread is in MPI; take turns, or ask MPI_Init_thread for "
               "MPI_THREAD_MULTIPLE";
    }
    return NULL;
}

static const char *leave(const char *failure)
{
    callers--;
    return failure;
}

static _Thread_local const char *refusal;
#define GUARDED(failure) ((refusal = enter()) ? refusal : leave(failure))
#define CALL(call) GUARDED(failure_of(call))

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

static const char *duplicate(uintptr_t *channel, talweg_place *place, MPI_Comm given)
{
    MPI_Comm own;
    if (given == MPI_COMM_NULL)
        return "the communicator is MPI_COMM_NULL";
    int is_inter = 0;
    const char *failure = failure_of(MPI_Comm_test_inter(given, &is_inter));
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

static const char *open_channel(uintptr_t *channel, talweg_place *place, void *source)
{
    return GUARDED(duplicate(channel, place, *(MPI_Comm *)source));
}

static void close_channel(uintptr_t channel)
{
    if (enter())
        return;
    MPI_Comm own = comm_of(channel);
    leave(failure_of(MPI_Comm_free(&own)));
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
