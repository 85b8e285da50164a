#include "shard/team.h"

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

static const char *cast(ballot *votes, const tw_team *team, bool failed, uint64_t value)
{
    *votes = (ballot){range_of(team->call), range_of(team->arguments), range_of(value),
                      range_of(failed ? team->place.size - team->place.rank : 0)};
    return team->transport.all_reduce(team->channel, votes, sizeof *votes / sizeof(uint64_t),
                                      TALWEG_MAX_OF_UINT64S);
}

static talweg_status hear_failure(const tw_team *team, range failure, talweg_status status)
{
    struct {
        talweg_status status;
        char message[TW_MESSAGE_SIZE];
    } report = {status};
    snprintf(report.message, sizeof report.message, "%s", talweg_last_error());
    const int culprit = team->place.size - (int)failure.most;
    TW_TRY(sent(team->transport.broadcast(team->channel, &report, sizeof report, culprit)));
    const bool all_failed = ~failure.not_least != 0;
    return all_failed ? TW_FAIL(report.status, "%s", report.message)
                      : TW_FAIL(report.status, "rank %d: %s", culprit, report.message);
}

static talweg_status refuse_dissolved(void)
{
    return TW_FAIL(TALWEG_INVALID, "another rank has destroyed its optimizer; destroy this one");
}

static talweg_status vote(bool *same, tw_team *team, talweg_status status, uint64_t value)
{
    if (team->dissolved)
        return refuse_dissolved();
    ballot votes;
    TW_TRY(sent(cast(&votes, team, status != TALWEG_OK, value)));
    *same = is_unanimous(votes.value);
    if (!is_unanimous(votes.call) && votes.call.most == CALL_DESTROY) {
        team->dissolved = true;
        return refuse_dissolved();
    }
    if (!is_unanimous(votes.call))
        return TW_FAIL(TALWEG_INVALID,
                       "some ranks called %s and others %s; every rank must make both calls",
                       call_names[~votes.call.not_least], call_names[votes.call.most]);
    if (votes.failure.most)
        return hear_failure(team, votes.failure, status);
    if (!is_unanimous(votes.arguments))
        return TW_FAIL(TALWEG_INVALID, "the ranks called %s with different arguments",
                       call_names[team->call]);
    return TALWEG_OK;
}

void tw_begin_call(tw_team *team, tw_call call, uint64_t arguments)
{
    if (!team)
        return;
    team->call = call;
    team->arguments = arguments;
    team->all_failed = false;
}

talweg_status tw_agree(tw_team *team, talweg_status status)
{
    if (!team || team->all_failed)
        return status;
    bool same;
    status = vote(&same, team, status, 0);
    team->all_failed = status != TALWEG_OK;
    return status;
}

talweg_status tw_compare(bool *same, tw_team *team, uint64_t value)
{
    *same = true;
    if (!team)
        return TALWEG_OK;
    const talweg_status status = vote(same, team, TALWEG_OK, value);
    team->all_failed = status != TALWEG_OK;
    return status;
}

talweg_status tw_broadcast(tw_team *team, void *data, size_t bytes)
{
    TW_TRY(tw_agree(team, TALWEG_OK));
    return team ? sent(team->transport.broadcast(team->channel, data, (int)bytes, 0)) : TALWEG_OK;
}

talweg_status tw_all_reduce(tw_team *team, void *data, size_t count, talweg_reduction how)
{
    TW_TRY(tw_agree(team, TALWEG_OK));
    return sent(team->transport.all_reduce(team->channel, data, (int)count, how));
}

talweg_status tw_reduce_scatter(tw_team *team, const float *all, float *mine, const int *counts)
{
    TW_TRY(tw_agree(team, TALWEG_OK));
    return sent(team->transport.reduce_scatter(team->channel, all, mine, counts));
}

talweg_status tw_all_gather(tw_team *team, const void *mine, void *all, const int *bytes,
                            const int *offsets)
{
    TW_TRY(tw_agree(team, TALWEG_OK));
    return sent(team->transport.all_gather(team->channel, mine, bytes[team->place.rank], all, bytes,
                                           offsets));
}

talweg_status tw_team_open(tw_team *out, const talweg_transport *transport, void *source)
{
    if (!transport || !transport->open || !transport->close || !transport->broadcast ||
        !transport->all_reduce || !transport->reduce_scatter || !transport->all_gather)
        return TW_FAIL(TALWEG_INVALID, "the transport, or one of its functions, is NULL");
    *out = (tw_team){.transport = *transport};
    return sent(transport->open(&out->channel, &out->place, source));
}

talweg_status tw_team_equip(tw_team *team)
{
    team->scratch = calloc(TW_SCRATCH_ELEMENTS, sizeof *team->scratch);
    team->counts = calloc(team->place.size, sizeof *team->counts);
    team->offsets = calloc(team->place.size, sizeof *team->offsets);
    return team->scratch && team->counts && team->offsets ? TALWEG_OK : TW_OUT_OF_MEMORY();
}

/* It leaves the last message alone, which the caller may still want. */
void tw_team_close(tw_team *team)
{
    ballot votes;
    tw_begin_call(team, CALL_DESTROY, 0);
    if (!team->dissolved)
        cast(&votes, team, false, 0);
    team->transport.close(team->channel);
    free(team->scratch);
    free(team->counts);
    free(team->offsets);
}
