#include "shard/communicator.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const call_names[] = {
    [CALL_OPEN] = "talweg_device_open_among",
    [CALL_JOIN] = "talweg_join",
    [CALL_ALLOCATE] = "talweg_allocate",
    [CALL_BROADCAST] = "talweg_broadcast_params",
    [CALL_READ] = "talweg_read",
    [CALL_WRITE] = "talweg_write",
    [CALL_SET_STEPS] = "talweg_set_steps",
    [CALL_WRITE_STATS] = "talweg_stats_write",
    [CALL_STEP] = "talweg_step",
    [CALL_ASCEND] = "talweg_ascend",
    [CALL_SWAP_IN] = "talweg_swap_in_average",
    [CALL_SWAP_OUT] = "talweg_swap_out_average",
    [CALL_SAVE] = "talweg_save",
    [CALL_EXPORT] = "talweg_export",
    [CALL_LOAD] = "talweg_load",
    [CALL_LOAD_WEIGHTS] = "talweg_load_weights",
    [CALL_DESTROY] = "talweg_optimizer_destroy",
};

/* A maximum of complements is a minimum, so one reduction gives both ends. */
typedef struct {
    uint64_t most, not_least;
} range;

/* Of one size for every call, so that ranks in different calls still meet. */
typedef struct {
    range call, arguments, value;
    range failure; /* 0, or the larger the lower the rank */
} ballot;

static range range_of(uint64_t value)
{
    return (range){value, ~value};
}

static bool is_unanimous(range votes)
{
    return votes.most == ~votes.not_least;
}

static talweg_status sent(const char *failure)
{
    return failure ? TW_FAIL(TALWEG_IO_ERROR, "cannot reach the other ranks: %s", failure)
                   : TALWEG_OK;
}

static const char *cast(ballot *votes, const tw_communicator *comm, bool failed, uint64_t value)
{
    *votes = (ballot){range_of(comm->call), range_of(comm->arguments), range_of(value),
                      range_of(failed ? comm->place.size - comm->place.rank : 0)};
    return comm->transport.all_reduce(comm->channel, votes, sizeof *votes / sizeof(uint64_t),
                                      TALWEG_MAX_OF_UINT64S);
}

static talweg_status hear_failure(const tw_communicator *comm, range failure, talweg_status status)
{
    struct {
        talweg_status status;
        char message[TW_MESSAGE_SIZE];
    } report = {status};
    snprintf(report.message, sizeof report.message, "%s", talweg_last_error());
    const int culprit = comm->place.size - (int)failure.most;
    TW_TRY(sent(comm->transport.broadcast(comm->channel, &report, sizeof report, culprit)));
    const bool all_failed = ~failure.not_least != 0;
    return all_failed ? TW_FAIL(report.status, "%s", report.message)
                      : TW_FAIL(report.status, "rank %d: %s", culprit, report.message);
}

static talweg_status refuse_dissolved(void)
{
    return TW_FAIL(TALWEG_INVALID, "another rank has destroyed its optimizer; destroy this one");
}

static talweg_status vote(bool *same, tw_communicator *comm, talweg_status status, uint64_t value)
{
    if (comm->dissolved)
        return refuse_dissolved();
    ballot votes;
    TW_TRY(sent(cast(&votes, comm, status != TALWEG_OK, value)));
    *same = is_unanimous(votes.value);
    if (!is_unanimous(votes.call) && votes.call.most == CALL_DESTROY) {
        comm->dissolved = true;
        return refuse_dissolved();
    }
    if (!is_unanimous(votes.call))
        return TW_FAIL(TALWEG_INVALID,
                       "some ranks called %s and others %s; every rank must make both calls",
                       call_names[~votes.call.not_least], call_names[votes.call.most]);
    if (votes.failure.most)
        return hear_failure(comm, votes.failure, status);
    if (!is_unanimous(votes.arguments))
        return TW_FAIL(TALWEG_INVALID, "the ranks called %s with different arguments",
                       call_names[comm->call]);
    return TALWEG_OK;
}

void tw_begin_call(tw_communicator *comm, tw_call call, uint64_t arguments)
{
    comm->call = call;
    comm->arguments = arguments;
    comm->all_failed = false;
}

talweg_status tw_agree(tw_communicator *comm, talweg_status status)
{
    if (comm->all_failed)
        return status;
    bool same;
    status = vote(&same, comm, status, 0);
    comm->all_failed = status != TALWEG_OK;
    return status;
}

talweg_status tw_compare(bool *same, tw_communicator *comm, uint64_t value)
{
    *same = true;
    const talweg_status status = vote(same, comm, TALWEG_OK, value);
    comm->all_failed = status != TALWEG_OK;
    return status;
}

talweg_status tw_broadcast(tw_communicator *comm, void *data, size_t bytes)
{
    TW_TRY(tw_agree(comm, TALWEG_OK));
    return sent(comm->transport.broadcast(comm->channel, data, (int)bytes, 0));
}

talweg_status tw_all_reduce(tw_communicator *comm, void *data, size_t count, talweg_reduction how)
{
    TW_TRY(tw_agree(comm, TALWEG_OK));
    return sent(comm->transport.all_reduce(comm->channel, data, (int)count, how));
}

talweg_status tw_reduce_scatter(tw_communicator *comm, const float *all, float *mine,
                                const int *counts)
{
    TW_TRY(tw_agree(comm, TALWEG_OK));
    return sent(comm->transport.reduce_scatter(comm->channel, all, mine, counts));
}

talweg_status tw_all_gather(tw_communicator *comm, void *all, const int *bytes, const int *offsets)
{
    TW_TRY(tw_agree(comm, TALWEG_OK));
    return sent(comm->transport.all_gather(comm->channel, NULL, bytes[comm->place.rank], all, bytes,
                                           offsets));
}

talweg_status tw_comm_open(tw_communicator *out, const talweg_transport *transport, void *source)
{
    if (!transport || !transport->open || !transport->close || !transport->broadcast ||
        !transport->all_reduce || !transport->reduce_scatter || !transport->all_gather)
        return TW_FAIL(TALWEG_INVALID, "the transport, or one of its functions, is NULL");
    *out = (tw_communicator){.transport = *transport};
    return sent(transport->open(&out->channel, &out->place, source));
}

talweg_status tw_comm_allocate(tw_communicator *comm)
{
    comm->scratch = calloc(TW_SCRATCH_ELEMENTS, sizeof *comm->scratch);
    comm->counts = calloc(comm->place.size, sizeof *comm->counts);
    comm->offsets = calloc(comm->place.size, sizeof *comm->offsets);
    return comm->scratch && comm->counts && comm->offsets ? TALWEG_OK : TW_OUT_OF_MEMORY();
}

/* It leaves the last message alone, which the caller may still want. */
void tw_comm_close(tw_communicator *comm)
{
    ballot votes;
    tw_begin_call(comm, CALL_DESTROY, 0);
    if (!comm->dissolved)
        cast(&votes, comm, false, 0);
    comm->transport.close(comm->channel);
    free(comm->scratch);
    free(comm->counts);
    free(comm->offsets);
}
