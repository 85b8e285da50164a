/* Putting the average, or a point uphill, in the parameters' place, and undoing it exactly. */
#include <float.h>
#include <stdlib.h>

#include "optim/sharded.h"

talweg_status tw_check_in_place(const talweg_optimizer *opt, const char *action)
{
    if (opt->displacement == IN_PLACE)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID, "cannot %s while %s", action,
                   opt->displacement == SWAPPED
                       ? "the average is swapped in; call talweg_swap_out_average first"
                       : "talweg_ascend has moved the parameters; call talweg_step first");
}

static bool can_stash(const talweg_tensor *tensor)
{
    return tw_has_params(tensor) && !tw_is_sparse(tensor->formats);
}

/* A loan can begin or end while the parameters are displaced. */
talweg_status tw_check_way_back(const talweg_optimizer *opt)
{
    for (size_t i = 0; i < opt->tensor_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        if (tensor->stashed != can_stash(tensor))
            return TW_FAIL(TALWEG_INVALID,
                           "cannot put the parameters back: tensor \"%s\" was %s when they were "
                           "moved; lend the same tensors as then",
                           tensor->name, tensor->stashed ? "on loan" : "not on loan");
    }
    return TALWEG_OK;
}

/* The way back is made ready before anything moves. */
static talweg_status displace(talweg_optimizer *opt, tw_pass pass, tw_displacement displacement)
{
    for (tw_stage *stage = opt->stages; stage; stage = stage->next) {
        if (tw_is_sparse(stage->bank.formats))
            continue;
        TW_TRY(tw_bank_provide(&stage->bank, ROLE_BIT(ROLE_STASH)));
        TW_TRY(tw_stage_compile(stage, PASS_RESTORE));
    }
    TW_TRY(tw_commit_round(opt));
    TW_TRY(tw_run_pass(opt, pass));
    opt->displacement = displacement;
    for (size_t i = 0; i < opt->tensor_count; i++)
        opt->tensors[i]->stashed = can_stash(opt->tensors[i]);
    return tw_gather_displaced(opt);
}

void tw_end_displacement(talweg_optimizer *opt)
{
    for (size_t i = 0; opt->displacement != IN_PLACE && i < opt->tensor_count; i++)
        opt->tensors[i]->stashed = false;
    opt->displacement = IN_PLACE;
}

talweg_status tw_put_back(talweg_optimizer *opt)
{
    if (opt->displacement != IN_PLACE)
        TW_TRY(tw_run_pass(opt, PASS_RESTORE));
    tw_end_displacement(opt);
    return TALWEG_OK;
}

static talweg_status ready_to_swap_in(talweg_optimizer *opt)
{
    TW_TRY(tw_check_in_place(opt, "swap the average in"));
    const uint32_t shown = ROLE_BIT(ROLE_AVERAGE) | ROLE_BIT(ROLE_ITERATE);
    uint32_t roles = 0;
    for (size_t i = 0; i < opt->group_count; i++)
        roles |= opt->groups[i].roles;
    if (!(roles & shown))
        return TW_FAIL(TALWEG_INVALID, "no group keeps an average; give ema=0.999 or mean=true");
    for (size_t i = 0; i < opt->tensor_count; i++)
        if (opt->tensors[i]->roles & shown && !tw_rests(opt->tensors[i]))
            TW_TRY(tw_check_present(opt->tensors[i], ROLE_BIT(ROLE_PARAM)));
    return tw_catch_up(opt);
}

talweg_status talweg_swap_in_average(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    const talweg_status status = tw_begin_round(opt, CALL_SWAP_IN, ready_to_swap_in(opt));
    return tw_end_round(opt, status == TALWEG_OK ? displace(opt, PASS_SWAP_IN, SWAPPED) : status);
}

/* `rewritten` has a byte for each tensor of the optimizer. */
static talweg_status keep_rewritten(talweg_optimizer *opt, uint8_t *rewritten)
{
    TW_TRY(tw_run_pass(opt, PASS_FIND_REWRITTEN));
    for (const tw_stage *stage = opt->stages; stage; stage = stage->next)
        TW_TRY(tw_bank_list_rewritten(&stage->bank, rewritten));
    if (opt->shard)
        TW_TRY(tw_all_reduce(tw_team_of(opt), rewritten, opt->tensor_count, TALWEG_OR_OF_BYTES));
    for (size_t i = 0; i < opt->tensor_count; i++)
        if (rewritten[i]) {
            TW_TRY(tw_mark_rewritten(opt->tensors[i]));
            TW_TRY(tw_restart_copies(opt->tensors[i], opt->tensors[i]->copies));
        }
    return TALWEG_OK;
}

static talweg_status put_back_and_gather(talweg_optimizer *opt)
{
    TW_TRY(tw_commit_round(opt));
    if (opt->displacement == SWAPPED) {
        uint8_t *rewritten = calloc(opt->tensor_count + 1, 1);
        const talweg_status status =
            rewritten ? keep_rewritten(opt, rewritten) : TW_OUT_OF_MEMORY();
        free(rewritten);
        TW_TRY(status);
    }
    TW_TRY(tw_put_back(opt));
    return tw_gather_displaced(opt);
}

talweg_status tw_put_back_everywhere(talweg_optimizer *opt, talweg_status checked)
{
    const talweg_status status = tw_begin_round(opt, CALL_SWAP_OUT, checked);
    return tw_end_round(opt, status == TALWEG_OK ? put_back_and_gather(opt) : status);
}

talweg_status talweg_swap_out_average(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    TW_TRY(tw_put_back_everywhere(opt,
                                  opt->displacement == SWAPPED
                                      ? tw_check_way_back(opt)
                                      : TW_FAIL(TALWEG_INVALID, "the average is not swapped in")));
    for (tw_stage *stage = opt->stages; stage; stage = stage->next)
        tw_buffer_release(opt->device, &stage->bank.roles[ROLE_STASH]);
    return TALWEG_OK;
}

static talweg_status ready_to_ascend(talweg_optimizer *opt, double radius)
{
    if (!(radius >= 0 && radius <= FLT_MAX))
        return TW_FAIL(TALWEG_INVALID, "the radius cannot be %s; give a finite number from 0 up",
                       tw_format_number(radius).text);
    for (const tw_stage *stage = opt->stages; stage; stage = stage->next)
        if (tw_is_sparse(stage->bank.formats))
            return TW_FAIL(TALWEG_INVALID,
                           "talweg_ascend cannot go with sparse=true, since a step restores every "
                           "row; give the sparse tensors an optimizer of their own");
    TW_TRY(tw_check_in_place(opt, "ascend"));
    TW_TRY(tw_catch_up(opt));
    return tw_check_bindings(opt);
}

static talweg_status ascend(talweg_optimizer *opt, float radius)
{
    TW_TRY(tw_average_gradients(opt));
    TW_TRY(tw_aim_ascent(opt, radius));
    TW_TRY(displace(opt, PASS_ASCEND, ASCENDED));
    return tw_clear_own_gradients(opt, false);
}

talweg_status talweg_ascend(talweg_optimizer *opt, double radius)
{
    TW_REQUIRE(opt);
    const talweg_status status = tw_begin_round(opt, CALL_ASCEND, ready_to_ascend(opt, radius));
    return tw_end_round(opt, status == TALWEG_OK ? ascend(opt, (float)radius) : status);
}
