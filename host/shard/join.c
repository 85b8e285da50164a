/* Joining other ranks, and leaving them. */
#include <stdlib.h>

#include "shard/shard.h"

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

/* The ranks' devices may differ, but their buckets and the order of their collectives must not. */
static talweg_status agree_on_pipeline(size_t *lane_length, bool *overlaps, talweg_optimizer *opt,
                                       const char *options)
{
    tw_communicator *comm = tw_comm_of(opt);
    tw_spec spec = {.owner = "join"};
    tw_spec_add(&spec, join_options);
    TW_TRY(tw_spec_parse(&spec, options ? options : ""));
    struct {
        uint64_t bytes, gpu;
    } most = {spec.values[0] ? (uint64_t)spec.values[0] : usual_bucket_bytes(opt->device),
              opt->step.profile.gpu};
    TW_TRY(tw_all_reduce(comm, &most, 2, TALWEG_MAX_OF_UINT64S));
    *lane_length = tw_max(most.bytes / sizeof(float) / comm->place.size / TW_GRAIN, 1) * TW_GRAIN;
    *overlaps = most.gpu;
    return TALWEG_OK;
}

/* What a run has counted so far is rank 0's too. */
static talweg_status adopt_run(talweg_optimizer *opt)
{
    uint64_t run[] = {opt->step.attempts, opt->watch.held, opt->step.measured, opt->step.ended};
    TW_TRY(tw_broadcast(tw_comm_of(opt), run, sizeof run));
    TW_TRY(tw_adopt_ledger(opt, sizeof(tw_ledger)));
    opt->step.attempts = run[0];
    opt->watch.held = run[1];
    opt->step.measured = run[2];
    opt->step.ended = (uint32_t)run[3];
    return TALWEG_OK;
}

static talweg_status set_up(talweg_optimizer *opt, const char *options)
{
    tw_shard *shard = tw_shard_of(opt);
    const int size = shard->comm.place.size;
    if (size > TALWEG_MAX_PROCESSES)
        return TW_FAIL(TALWEG_INVALID, "%d ranks are past the limit of %d", size,
                       TALWEG_MAX_PROCESSES);
    size_t lane_length;
    bool overlaps;
    TW_TRY(tw_check_in_place(opt, "join"));
    TW_TRY(agree_on_pipeline(&lane_length, &overlaps, opt, options));
    if (size == 1)
        return TALWEG_OK;
    TW_TRY(tw_check_ranks(opt));
    while (WIDEST_VECTOR * opt->step.profile.group_size * opt->step.profile.vectors > TW_GRAIN)
        opt->step.profile.vectors /= 2;
    shard->even = shard->whole = (tw_bucket_plan){.lane_length = lane_length, .lane_count = size};
    shard->even.isolates = !overlaps;
    TW_TRY(tw_comm_allocate(&shard->comm));
    TW_TRY(tw_pipeline_create(&shard->pipeline, opt->device, opt->step.profile, &shard->comm,
                              lane_length, overlaps));
    return tw_reshard(opt);
}

static talweg_status start_from_first_rank(talweg_optimizer *opt)
{
    TW_TRY(tw_commit(opt));
    TW_TRY(adopt_run(opt));
    return tw_broadcast_params(opt, NULL);
}

static void leave(talweg_optimizer *opt)
{
    tw_shard *shard = tw_shard_of(opt);
    tw_pipeline_release(&shard->pipeline);
    tw_bucket_plan_release(&shard->even);
    tw_bucket_plan_release(&shard->whole);
    tw_comm_close(&shard->comm);
    free(shard->shares);
    free(shard);
    opt->hooks = NULL;
    opt->follows = false;
    opt->step.join_sums = opt->step.join_ledgers = NULL;
    opt->step.join_norms = NULL;
}

static bool all_failed(const talweg_optimizer *opt)
{
    return tw_comm_of(opt)->all_failed;
}

static talweg_status broadcast(talweg_optimizer *opt, void *data, size_t bytes)
{
    return tw_broadcast(tw_comm_of(opt), data, bytes);
}

static talweg_status unite(talweg_optimizer *opt, uint8_t *flags, size_t count)
{
    return tw_all_reduce(tw_comm_of(opt), flags, count, TALWEG_OR_OF_BYTES);
}

static talweg_status partition(talweg_optimizer *opt)
{
    return tw_partition(opt, opt->allocated_count, opt->tensor_count);
}

static talweg_status zero_grad(talweg_optimizer *opt)
{
    return tw_clear_own_gradients(opt, true);
}

static const tw_hooks hooks = {
    .begin = tw_begin_collective,
    .commit = tw_commit_collective,
    .end = tw_end_collective,
    .all_failed = all_failed,
    .broadcast = broadcast,
    .unite = unite,
    .partition = partition,
    .assemble = tw_assemble_role,
    .scatter = tw_scatter_values,
    .combine_gradients = tw_combine_gradients,
    .update = tw_exchange_and_update,
    .zero_grad = zero_grad,
    .leave = leave,
};

static talweg_status check_joinable(const talweg_optimizer *opt, const tw_shard *shard)
{
    if (!opt)
        return TW_FAIL(TALWEG_INVALID, "talweg_join: opt is NULL");
    if (opt->hooks)
        return TW_FAIL(TALWEG_INVALID, "the optimizer has joined already");
    return shard ? TALWEG_OK : TW_OUT_OF_MEMORY();
}

talweg_status talweg_join(talweg_optimizer *opt, const talweg_transport *transport, void *source,
                          const char *options)
{
    tw_communicator comm;
    TW_TRY(tw_comm_open(&comm, transport, source));
    tw_begin_call(&comm, CALL_JOIN, 0);
    tw_shard *shard = calloc(1, sizeof *shard);
    talweg_status status = check_joinable(opt, shard);
    if (status != TALWEG_OK) {
        status = tw_agree(&comm, status);
        tw_comm_close(&comm);
        free(shard);
        return status;
    }
    *shard = (tw_shard){hooks, comm};
    opt->hooks = &shard->hooks;
    opt->follows = comm.place.rank != 0;
    opt->step.join_sums = tw_all_reduce_partials;
    opt->step.join_ledgers = tw_adopt_verdict;
    opt->step.join_norms = tw_join_norms;
    const tw_profile profile = opt->step.profile;
    status = set_up(opt, options);
    if (status == TALWEG_OK && comm.place.size > 1)
        return tw_end(opt, start_from_first_rank(opt));
    /* A rank on its own has nothing to share, and stays as fast as it was. */
    status = tw_agree(&shard->comm, status);
    opt->step.profile = profile;
    leave(opt);
    return status;
}

talweg_status talweg_device_open_among(talweg_device **out, const char *selector,
                                       const talweg_transport *transport, void *source)
{
    if (out)
        *out = NULL;
    tw_communicator comm;
    TW_TRY(tw_comm_open(&comm, transport, source));
    tw_begin_call(&comm, CALL_OPEN, 0);
    talweg_device *device = NULL;
    const talweg_status status =
        tw_agree(&comm, out ? tw_device_open_in_turn(&device, selector, comm.place.node_rank)
                            : TW_FAIL(TALWEG_INVALID, "%s: out is NULL", __func__));
    tw_comm_close(&comm);
    if (status == TALWEG_OK && out)
        *out = device;
    else
        talweg_device_close(device);
    return status;
}
