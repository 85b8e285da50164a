/* What the ranks settle before they move parameters together, and what a failure leaves. */
#include "optim/sharded.h"

talweg_status tw_check_untorn(const talweg_optimizer *opt)
{
    if (!opt->shard || !opt->shard->torn)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID, "an earlier call failed halfway and left the ranks out of step; "
                                   "go back to a checkpoint with talweg_load");
}

talweg_status tw_broadcast_params(talweg_optimizer *opt, tw_travels *travels)
{
    if (!opt->shard)
        return TALWEG_OK;
    talweg_status status = TALWEG_OK;
    for (size_t i = 0; i < opt->tensor_count && status == TALWEG_OK; i++)
        if (tw_has_params(opt->tensors[i]) && (!travels || travels(opt->tensors[i])))
            status = tw_relay_broadcast(&opt->shard->relay, opt->tensors[i]);
    tw_relay_abandon(&opt->shard->relay);
    return status;
}

static talweg_status broadcast_all(talweg_optimizer *opt)
{
    TW_TRY(tw_check_in_place(opt, "broadcast the parameters"));
    TW_TRY(tw_check_alike(opt));
    return tw_broadcast_params(opt, NULL);
}

talweg_status talweg_broadcast_params(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    tw_begin_call(tw_team_of(opt), CALL_BROADCAST, 0);
    return tw_agree(tw_team_of(opt), broadcast_all(opt));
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
    tw_team *team = tw_team_of(opt);
    uint8_t *has_gradient = (uint8_t *)team->scratch;
    for (size_t i = 0; i < opt->tensor_count; i++)
        has_gradient[i] = opt->samples > 0 && !opt->tensors[i]->sits_out;
    TW_TRY(tw_all_reduce(team, has_gradient, opt->tensor_count, TALWEG_OR_OF_BYTES));
    for (size_t i = 0; i < opt->tensor_count; i++) {
        opt->tensors[i]->verdict = has_gradient[i] ? CALLED_IN : SENT_OUT;
        tw_bank_refresh(opt->tensors[i]);
    }
    return tw_catch_up(opt);
}

static talweg_status weigh_ranks(talweg_optimizer *opt)
{
    double sums[] = {(double)opt->samples, opt->someone_sits_out};
    TW_TRY(tw_all_reduce(tw_team_of(opt), sums, TW_COUNT(sums), TALWEG_SUM_OF_DOUBLES));
    if (sums[0] == 0)
        return TW_FAIL(TALWEG_INVALID, "no rank has any samples, so there is no gradient; see "
                                       "talweg_set_samples");
    opt->shard->relay.weight = (float)((double)opt->samples / sums[0]);
    return sums[1] > 0 ? call_in_sitters(opt) : TALWEG_OK;
}

static bool is_new(const talweg_tensor *tensor)
{
    return !tensor->started;
}

/* The caller may have filled them through their views. */
static talweg_status start_new_tensors(talweg_optimizer *opt)
{
    TW_TRY(tw_broadcast_params(opt, is_new));
    TW_TRY(tw_agree(tw_team_of(opt), TALWEG_OK));
    for (size_t i = 0; i < opt->tensor_count; i++)
        opt->tensors[i]->started |= tw_has_params(opt->tensors[i]);
    return TALWEG_OK;
}

talweg_status tw_begin_round(talweg_optimizer *opt, tw_call call, talweg_status checked)
{
    tw_shard *shard = opt->shard;
    if (!shard)
        return checked;
    tw_begin_call(&shard->team, call, 0);
    TW_TRY(checked);
    TW_TRY(tw_check_untorn(opt));
    TW_TRY(tw_check_alike(opt));
    if (call == CALL_STEP || call == CALL_ASCEND)
        TW_TRY(weigh_ranks(opt));
    return start_new_tensors(opt);
}

talweg_status tw_commit_round(talweg_optimizer *opt)
{
    if (!opt->shard || opt->shard->committed)
        return TALWEG_OK;
    TW_TRY(tw_agree(tw_team_of(opt), TALWEG_OK));
    opt->shard->committed = true;
    return TALWEG_OK;
}

talweg_status tw_end_round(talweg_optimizer *opt, talweg_status status)
{
    tw_shard *shard = opt->shard;
    if (!shard)
        return status;
    tw_relay_abandon(&shard->relay);
    for (size_t i = 0; i < opt->tensor_count; i++)
        if (opt->tensors[i]->verdict != UNDECIDED) {
            opt->tensors[i]->verdict = UNDECIDED;
            tw_bank_refresh(opt->tensors[i]);
        }
    status = tw_agree(&shard->team, status);
    if (status != TALWEG_OK && shard->committed) {
        shard->torn = true;
        tw_end_displacement(opt);
        tw_append_error("; the ranks are out of step, so go back to a checkpoint with talweg_load");
    }
    shard->committed = false;
    return status;
}
