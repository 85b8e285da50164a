/* What the ranks settle before and after a call that they make together, and what a failure leaves.
 */
#include "shard/shard.h"

talweg_status tw_broadcast_params(talweg_optimizer *opt, tw_travels *travels)
{
    talweg_status status = TALWEG_OK;
    for (size_t i = 0; i < opt->tensor_count && status == TALWEG_OK; i++)
        if (tw_has_params(opt->tensors[i]) && (!travels || travels(opt->tensors[i])))
            status = tw_pipeline_broadcast(&tw_shard_of(opt)->pipeline, opt->tensors[i]);
    tw_pipeline_abandon(&tw_shard_of(opt)->pipeline);
    return status;
}

talweg_status talweg_broadcast_params(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    const talweg_status status =
        tw_begin(opt, CALL_BROADCAST, 0, tw_check_in_place(opt, "broadcast the parameters"));
    return tw_end(opt, status == TALWEG_OK && opt->hooks ? tw_broadcast_params(opt, NULL) : status);
}

talweg_status talweg_set_samples(talweg_optimizer *opt, uint64_t count)
{
    TW_REQUIRE(opt);
    opt->samples = count;
    return TALWEG_OK;
}

_Static_assert(TALWEG_MAX_TENSORS <= TW_SCRATCH_ELEMENTS * sizeof(float), "a byte a tensor");

/* A tensor that has a gradient on any rank takes its step on all. */
static talweg_status call_in_sitters(talweg_optimizer *opt)
{
    tw_communicator *comm = tw_comm_of(opt);
    uint8_t *has_gradient = (uint8_t *)comm->scratch;
    for (size_t i = 0; i < opt->tensor_count; i++)
        has_gradient[i] = opt->samples > 0 && !tw_share_of(opt->tensors[i])->sat_out;
    TW_TRY(tw_all_reduce(comm, has_gradient, opt->tensor_count, TALWEG_OR_OF_BYTES));
    tw_shard_of(opt)->called_in = true;
    for (size_t i = 0; i < opt->tensor_count; i++)
        tw_set_resting(opt->tensors[i], REST_SITS_OUT, !has_gradient[i]);
    return tw_catch_up(opt);
}

static talweg_status weigh_ranks(talweg_optimizer *opt)
{
    for (size_t i = 0; i < opt->tensor_count; i++)
        tw_share_of(opt->tensors[i])->sat_out = opt->tensors[i]->rests & REST_SITS_OUT;
    double sums[] = {(double)opt->samples, opt->someone_sits_out};
    TW_TRY(tw_all_reduce(tw_comm_of(opt), sums, TW_COUNT(sums), TALWEG_SUM_OF_DOUBLES));
    if (sums[0] == 0)
        return TW_FAIL(TALWEG_INVALID, "no rank has any samples, so there is no gradient; see "
                                       "talweg_set_samples");
    tw_shard_of(opt)->pipeline.weight = (float)((double)opt->samples / sums[0]);
    return sums[1] > 0 ? call_in_sitters(opt) : TALWEG_OK;
}

static bool is_new(const talweg_tensor *tensor)
{
    return !tw_share_of(tensor)->started;
}

/* The caller may have filled them through their views. */
static talweg_status start_new_tensors(talweg_optimizer *opt)
{
    TW_TRY(tw_broadcast_params(opt, is_new));
    TW_TRY(tw_agree(tw_comm_of(opt), TALWEG_OK));
    for (size_t i = 0; i < opt->tensor_count; i++)
        tw_share_of(opt->tensors[i])->started |= tw_has_params(opt->tensors[i]);
    return TALWEG_OK;
}

/* What must be settled before each call. */
static const struct {
    bool same_optimizer, untorn, started, weighed;
} needs[] = {
    [CALL_ALLOCATE] = {true},
    [CALL_BROADCAST] = {true},
    [CALL_SAVE] = {true, true},
    [CALL_EXPORT] = {true, true},
    [CALL_SWAP_IN] = {true, true, true},
    [CALL_SWAP_OUT] = {true, true, true},
    [CALL_STEP] = {true, true, true, true},
    [CALL_ASCEND] = {true, true, true, true},
    [CALL_DESTROY] = {false},
};

talweg_status tw_begin_collective(talweg_optimizer *opt, tw_call call, uint64_t subject,
                                  talweg_status checked)
{
    tw_begin_call(tw_comm_of(opt), call, subject);
    TW_TRY(checked);
    if (needs[call].untorn && tw_shard_of(opt)->torn)
        return TW_FAIL(TALWEG_INVALID,
                       "an earlier call failed halfway and left the ranks out of step; "
                       "go back to a checkpoint with talweg_load");
    if (needs[call].same_optimizer) {
        TW_TRY(tw_settle(opt));
        TW_TRY(tw_check_ranks(opt));
    }
    if (needs[call].weighed)
        TW_TRY(weigh_ranks(opt));
    return needs[call].started ? start_new_tensors(opt) : TALWEG_OK;
}

static bool is_new_and_bound(const talweg_tensor *tensor)
{
    return tensor->id >= tensor->owner->allocated_count &&
           tensor->layout.bound & ROLE_BIT(ROLE_PARAM);
}

talweg_status tw_commit_collective(talweg_optimizer *opt)
{
    const tw_call call = tw_comm_of(opt)->call;
    if (call != CALL_ALLOCATE && call != CALL_JOIN)
        return tw_commit(opt);
    /* These two change nothing until this vote has passed, and cannot fail after it. */
    if (call == CALL_ALLOCATE)
        TW_TRY(tw_broadcast_params(opt, is_new_and_bound));
    return tw_agree(tw_comm_of(opt), TALWEG_OK);
}

/* What the other ranks need to hear of a call that has worked here. */
static talweg_status finish(talweg_optimizer *opt, tw_call call)
{
    if (call == CALL_SWAP_IN || call == CALL_SWAP_OUT || call == CALL_ASCEND)
        TW_TRY(tw_gather_swapped(opt));
    return call == CALL_ASCEND ? tw_clear_own_gradients(opt, false) : TALWEG_OK;
}

talweg_status tw_end_collective(talweg_optimizer *opt, talweg_status status)
{
    tw_shard *shard = tw_shard_of(opt);
    const tw_call call = shard->comm.call;
    if (status == TALWEG_OK)
        status = finish(opt, call);
    tw_pipeline_abandon(&shard->pipeline);
    /* Only a step uses up the caller's talweg_sit_out. */
    const bool stepped = call == CALL_STEP && status == TALWEG_OK;
    for (size_t i = 0; shard->called_in && !stepped && i < opt->tensor_count; i++)
        tw_set_resting(opt->tensors[i], REST_SITS_OUT, tw_share_of(opt->tensors[i])->sat_out);
    status = tw_agree(&shard->comm, status);
    if (status != TALWEG_OK && shard->committed) {
        shard->torn = true;
        tw_end_swap(opt);
        tw_append_error("; the ranks are out of step, so go back to a checkpoint with talweg_load");
    }
    shard->torn &= !(call == CALL_LOAD && status == TALWEG_OK);
    shard->committed = shard->called_in = false;
    return status;
}
