/* Joining other ranks, and leaving them. */
#include <stdlib.h>

#include "optim/sharded.h"

enum {
    WIDEST_VECTOR = 16
};

static const talweg_option join_options[] = {
    {"bucket_bytes", TALWEG_INTEGER, 0, "[0, 1073741824]"},
    {0},
};

/* A CPU wants a bucket to stay in its cache, and a GPU wants few, long transfers. From 32 MiB on,
 * Open MPI's temporaries are fresh pages in every call, which is several times slower. */
static size_t usual_bucket_bytes(const talweg_device *device)
{
    return device->info.type & CL_DEVICE_TYPE_CPU ? 1 << 20 : 16 << 20;
}

static talweg_status choose_lane_length(size_t *out, talweg_optimizer *opt, const char *options)
{
    tw_team *team = tw_team_of(opt);
    tw_spec spec = {.owner = "join"};
    tw_spec_add(&spec, join_options);
    TW_TRY(tw_spec_parse(&spec, options ? options : ""));
    uint64_t bytes = spec.values[0] ? (uint64_t)spec.values[0] : usual_bucket_bytes(opt->device);
    TW_TRY(tw_all_reduce(team, &bytes, 1, TALWEG_MAX_OF_UINT64S));
    *out = tw_max(bytes / sizeof(float) / team->place.size / TW_GRAIN, 1) * TW_GRAIN;
    return TALWEG_OK;
}

/* What a run has counted so far is rank 0's too. */
static talweg_status adopt_run(talweg_optimizer *opt)
{
    uint64_t run[] = {opt->attempts, opt->held_reported, opt->last_step_measured};
    TW_TRY(tw_broadcast(tw_team_of(opt), run, sizeof run));
    TW_TRY(tw_adopt_ledger(opt, sizeof(tw_ledger)));
    opt->attempts = run[0];
    opt->held_reported = run[1];
    opt->last_step_measured = run[2];
    return TALWEG_OK;
}

static talweg_status set_up(talweg_optimizer *opt, const char *options)
{
    tw_shard *shard = opt->shard;
    const int size = shard->team.place.size;
    if (size > TALWEG_MAX_PROCESSES)
        return TW_FAIL(TALWEG_INVALID, "%d ranks are past the limit of %d", size,
                       TALWEG_MAX_PROCESSES);
    size_t lane_length;
    TW_TRY(tw_check_in_place(opt, "join"));
    TW_TRY(choose_lane_length(&lane_length, opt, options));
    if (size == 1)
        return TALWEG_OK;
    TW_TRY(tw_check_alike(opt));
    while (WIDEST_VECTOR * opt->profile.group_size * opt->profile.vectors > TW_GRAIN)
        opt->profile.vectors /= 2;
    shard->even = shard->whole = (tw_plan){.lane_length = lane_length, .lane_count = size};
    TW_TRY(tw_team_equip(&shard->team));
    TW_TRY(tw_relay_create(&shard->relay, opt->device, opt->profile, &shard->team, lane_length));
    return tw_reshard(opt);
}

static talweg_status start_from_first_rank(talweg_optimizer *opt)
{
    TW_TRY(tw_commit_round(opt));
    TW_TRY(adopt_run(opt));
    return tw_broadcast_params(opt, NULL);
}

void tw_leave(talweg_optimizer *opt)
{
    tw_shard *shard = opt->shard;
    if (!shard)
        return;
    tw_relay_release(&shard->relay);
    tw_plan_release(&shard->even);
    tw_plan_release(&shard->whole);
    tw_team_close(&shard->team);
    free(shard);
    opt->shard = NULL;
}

static talweg_status check_joinable(const talweg_optimizer *opt, const tw_shard *shard)
{
    if (!opt)
        return TW_FAIL(TALWEG_INVALID, "talweg_join: opt is NULL");
    if (opt->shard)
        return TW_FAIL(TALWEG_INVALID, "the optimizer has joined already");
    return shard ? TALWEG_OK : TW_OUT_OF_MEMORY();
}

talweg_status talweg_join(talweg_optimizer *opt, const talweg_transport *transport, void *source,
                          const char *options)
{
    tw_team team;
    TW_TRY(tw_team_open(&team, transport, source));
    tw_begin_call(&team, CALL_JOIN, 0);
    tw_shard *shard = calloc(1, sizeof *shard);
    talweg_status status = check_joinable(opt, shard);
    if (status != TALWEG_OK) {
        status = tw_agree(&team, status);
        tw_team_close(&team);
        free(shard);
        return status;
    }
    shard->team = team;
    opt->shard = shard;
    const tw_profile profile = opt->profile;
    status = set_up(opt, options);
    if (status == TALWEG_OK && team.place.size > 1)
        return tw_end_round(opt, start_from_first_rank(opt));
    /* A rank on its own has nothing to share, and stays as fast as it was. */
    status = tw_agree(&shard->team, status);
    opt->profile = profile;
    tw_leave(opt);
    return status;
}

talweg_status talweg_device_open_among(talweg_device **out, const char *selector,
                                       const talweg_transport *transport, void *source)
{
    if (out)
        *out = NULL;
    tw_team team;
    TW_TRY(tw_team_open(&team, transport, source));
    tw_begin_call(&team, CALL_OPEN, 0);
    talweg_device *device = NULL;
    const talweg_status status =
        tw_agree(&team, out ? tw_device_open_in_turn(&device, selector, team.place.node_rank)
                            : TW_FAIL(TALWEG_INVALID, "%s: out is NULL", __func__));
    tw_team_close(&team);
    if (status == TALWEG_OK && out)
        *out = device;
    else
        talweg_device_close(device);
    return status;
}
