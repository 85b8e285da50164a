/* Putting the average, or a point uphill, in the parameters' place, and undoing it exactly. */
#include <float.h>
#include <stdlib.h>

#include "optimizer/optimizer.h"

static bool can_stash(const talweg_tensor *tensor)
{
    return tw_has_params(tensor) && !tensor->layout.sparse && !tensor->layout.stateless;
}

/* A loan can begin or end while the parameters are stashed. */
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
static talweg_status stash_and_replace(talweg_optimizer *opt, tw_pass pass, tw_swap swap)
{
    for (tw_updater *updater = opt->step.updaters; updater; updater = updater->next) {
        if (updater->bank.layout.sparse || updater->bank.layout.stateless)
            continue;
        TW_TRY(tw_bank_provide(&updater->bank, ROLE_BIT(ROLE_STASH)));
        TW_TRY(tw_updater_compile(updater, swap == SWAPPED ? PASS_SWAP_OUT : PASS_RESTORE));
    }
    TW_TRY(TW_HOOK(opt, commit, opt));
    if (pass == PASS_SWAP_IN)
        TW_TRY(tw_refresh_copies(opt, NULL));
    TW_TRY(tw_step_run(&opt->step, pass));
    opt->swap = swap;
    for (size_t i = 0; i < opt->tensor_count; i++)
        opt->tensors[i]->stashed = can_stash(opt->tensors[i]);
    return TALWEG_OK;
}

void tw_end_swap(talweg_optimizer *opt)
{
    for (size_t i = 0; opt->swap != IN_PLACE && i < opt->tensor_count; i++)
        opt->tensors[i]->stashed = false;
    opt->swap = IN_PLACE;
}

talweg_status tw_put_back(talweg_optimizer *opt)
{
    if (opt->swap == IN_PLACE)
        return TALWEG_OK;
    TW_TRY(TW_HOOK(opt, commit, opt));
    TW_TRY(tw_step_run(&opt->step, PASS_RESTORE));
    tw_end_swap(opt);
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
        if (opt->tensors[i]->layout.roles & shown && !opt->tensors[i]->rests)
            TW_TRY(tw_check_present(opt->tensors[i], ROLE_BIT(ROLE_PARAM)));
    return tw_catch_up(opt);
}

talweg_status talweg_swap_in_average(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    const talweg_status status = tw_begin(opt, CALL_SWAP_IN, 0, ready_to_swap_in(opt));
    return tw_end(opt,
                  status == TALWEG_OK ? stash_and_replace(opt, PASS_SWAP_IN, SWAPPED) : status);
}

/* The kernel has started the copies of each changed element again. A tensor that is all new also
 * starts its average's count again. `findings` has a byte for each tensor of the optimizer. */
static talweg_status restore_unchanged(talweg_optimizer *opt, uint8_t *findings)
{
    TW_TRY(TW_HOOK(opt, commit, opt));
    TW_TRY(tw_step_run(&opt->step, PASS_SWAP_OUT));
    for (const tw_updater *updater = opt->step.updaters; updater; updater = updater->next)
        TW_TRY(tw_bank_list_findings(&updater->bank, findings));
    TW_TRY(TW_HOOK(opt, unite, opt, findings, opt->tensor_count));
    for (size_t i = 0; i < opt->tensor_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        if (tensor->stashed && findings[i] & FOUND_CHANGED)
            TW_TRY(tw_restart_copies(tensor,
                                     findings[i] & FOUND_UNCHANGED ? 0 : tensor->layout.copies));
    }
    tw_end_swap(opt);
    return TALWEG_OK;
}

static talweg_status swap_out(talweg_optimizer *opt)
{
    TW_TRY(tw_step_sync(&opt->step));
    if (opt->swap != SWAPPED)
        return tw_put_back(opt);
    uint8_t *findings = calloc(opt->tensor_count + 1, 1);
    const talweg_status status = findings ? restore_unchanged(opt, findings) : TW_OUT_OF_MEMORY();
    free(findings);
    return status;
}

talweg_status tw_swap_out(talweg_optimizer *opt, talweg_status checked)
{
    const talweg_status status = tw_begin(opt, CALL_SWAP_OUT, 0, checked);
    return tw_end(opt, status == TALWEG_OK ? swap_out(opt) : status);
}

talweg_status talweg_swap_out_average(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    TW_TRY(tw_swap_out(opt, opt->swap == SWAPPED
                                ? tw_check_way_back(opt)
                                : TW_FAIL(TALWEG_INVALID, "the average is not swapped in")));
    for (tw_updater *updater = opt->step.updaters; updater; updater = updater->next)
        tw_buffer_release(opt->device, &updater->bank.roles[ROLE_STASH]);
    return TALWEG_OK;
}

bool talweg_is_swapped(const talweg_optimizer *opt)
{
    return opt && opt->swap == SWAPPED;
}

static talweg_status ready_to_ascend(talweg_optimizer *opt, double radius)
{
    if (!(radius >= 0 && radius <= FLT_MAX))
        return TW_FAIL(TALWEG_INVALID, "the radius cannot be %s; give a finite number from 0 up",
                       tw_format_number(radius).text);
    for (const tw_updater *updater = opt->step.updaters; updater; updater = updater->next)
        if (updater->bank.layout.sparse)
            return TW_FAIL(TALWEG_INVALID,
                           "talweg_ascend cannot go with sparse=true, since a step restores every "
                           "row; give the sparse tensors an optimizer of their own");
    TW_TRY(tw_check_in_place(opt, "ascend"));
    TW_TRY(tw_catch_up(opt));
    return tw_check_bindings(opt);
}

static talweg_status ascend(talweg_optimizer *opt, float radius)
{
    TW_TRY(TW_HOOK(opt, combine_gradients, opt));
    TW_TRY(tw_step_aim(&opt->step, radius));
    return stash_and_replace(opt, PASS_ASCEND, ASCENDED);
}

talweg_status talweg_ascend(talweg_optimizer *opt, double radius)
{
    TW_REQUIRE(opt);
    const talweg_status status = tw_begin(opt, CALL_ASCEND, 0, ready_to_ascend(opt, radius));
    return tw_end(opt, status == TALWEG_OK ? ascend(opt, (float)radius) : status);
}
