/* Whether the optimizer can do what is asked, and keeping the step's tables in line with it. */
#include "optimizer/optimizer.h"

/* `taken` is what tw_take_slabs came to. */
static talweg_status finish_move(talweg_optimizer *opt, talweg_status taken)
{
    const talweg_status status = tw_return_slabs(
        &opt->step, taken == TALWEG_OK ? tw_move_finish(opt->move, opt->groups) : taken);
    if (status != TALWEG_OK)
        return tw_about(status, "the tensors are still moving to their new buffers");
    tw_move_destroy(opt->move);
    opt->move = NULL;
    return TALWEG_OK;
}

talweg_status tw_finish_move(talweg_optimizer *opt)
{
    return opt->move ? finish_move(opt, tw_take_slabs(&opt->step)) : TALWEG_OK;
}

talweg_status tw_make_move(talweg_optimizer *opt, tw_move *move)
{
    talweg_status status = tw_take_slabs(&opt->step);
    if (status == TALWEG_OK)
        status = tw_move_begin(move);
    if (status != TALWEG_OK) {
        tw_move_destroy(move);
        return tw_return_slabs(&opt->step, status);
    }
    opt->move = move;
    opt->bindings_unchecked = true;
    finish_move(opt, TALWEG_OK);
    return TALWEG_OK;
}

talweg_status tw_give_state(talweg_optimizer *opt, tw_wanted *wanted, const void *context)
{
    TW_TRY(tw_finish_move(opt));
    tw_move *move = NULL;
    for (size_t i = 0; i < opt->allocated_count; i++) {
        talweg_tensor *tensor = opt->tensors[i];
        if (!tensor->layout.stateless || tensor->is_buffer || !wanted(tensor, context))
            continue;
        if (!move) {
            TW_TRY(tw_step_forget_empty_pool(&opt->step));
            TW_TRY(tw_check_in_place(opt, "give a frozen tensor state"));
            TW_TRY(tw_move_create(&move, tw_model_of(opt), MOVE_ROLES));
        }
        tw_move_choose(move, tensor);
        tensor->layout.stateless = false;
        tensor->layout = tw_layout_in(tw_group_of(tensor), tensor);
    }
    TW_TRY(move ? tw_make_move(opt, move) : TALWEG_OK);
    return tw_finish_move(opt);
}

static bool is_thawed(const talweg_tensor *tensor, const void *unused)
{
    (void)unused;
    return !talweg_is_frozen(tensor);
}

/* Thawing waits until here, so that the tensors that are thawed together share a bank. */
talweg_status tw_settle(talweg_optimizer *opt)
{
    TW_TRY(opt->someone_thawed ? tw_give_state(opt, is_thawed, NULL) : tw_finish_move(opt));
    opt->someone_thawed = false;
    return TALWEG_OK;
}

talweg_status tw_check_allocated(const talweg_tensor *tensor)
{
    if (tensor->bank)
        return tw_settle(tensor->owner);
    return TW_FAIL(TALWEG_INVALID, "tensor \"%s\" is not allocated yet; call talweg_allocate",
                   tensor->name);
}

talweg_status tw_check_present(const talweg_tensor *tensor, uint32_t roles)
{
    if (roles & tensor->loan.away & ROLE_BIT(ROLE_PARAM))
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\" has its parameters in host memory; lend them first",
                       tensor->name);
    for (unsigned role = 0; role < BINDABLE_ROLES; role++)
        if (roles & tw_missing_roles(tensor) & ROLE_BIT(role))
            return TW_FAIL(TALWEG_INVALID,
                           "tensor \"%s\" has no buffer for \"%s\"; bind one, or call "
                           "talweg_sit_out",
                           tensor->name, tw_name_of_role(tensor, role));
    return TALWEG_OK;
}

talweg_status tw_check_grad_writable(const talweg_tensor *tensor)
{
    if (!tensor->bindings[ROLE_GRAD].extent.read_only)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "tensor \"%s\": a gradient in a read-only buffer cannot be zeroed; create it "
                   "with CL_MEM_READ_WRITE",
                   tensor->name);
}

talweg_status tw_check_in_place(const talweg_optimizer *opt, const char *action)
{
    if (opt->swap == IN_PLACE)
        return tw_check_between_steps(opt, action);
    return TW_FAIL(TALWEG_INVALID, "cannot %s while %s", action,
                   opt->swap == SWAPPED
                       ? "the average is swapped in; call talweg_swap_out_average first"
                       : "talweg_ascend has moved the parameters; call talweg_step first");
}

talweg_status tw_check_rearrangeable(const talweg_optimizer *opt, const char *action)
{
    if (opt->open_loans)
        return TW_FAIL(TALWEG_INVALID, "cannot %s during a loan; call talweg_reclaim first",
                       action);
    return tw_check_in_place(opt, action);
}

talweg_status tw_check_bindings(talweg_optimizer *opt)
{
    if (!opt->bindings_unchecked)
        return TALWEG_OK;
    for (size_t i = 0; i < opt->tensor_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        if (!tensor->rests)
            TW_TRY(tw_check_present(tensor, tw_missing_roles(tensor)));
        if (tw_is_on(&tw_group_of(tensor)->spec, OPTION_ZERO_GRAD))
            TW_TRY(tw_check_grad_writable(tensor));
    }
    opt->bindings_unchecked = false;
    return TALWEG_OK;
}

talweg_status tw_catch_up(talweg_optimizer *opt)
{
    if (opt->allocated_count < opt->tensor_count)
        return tw_check_allocated(opt->tensors[opt->allocated_count]);
    TW_TRY(tw_settle(opt));
    TW_TRY(tw_check_disjoint(opt));
    return tw_step_sync(&opt->step);
}

void tw_publish_groups(talweg_optimizer *opt, tw_span groups)
{
    tw_step *step = &opt->step;
    for (size_t i = groups.begin; i < groups.begin + groups.count; i++) {
        step->settings[i] = tw_settings_of(&opt->groups[i]);
        step->settings[i].batch_share /= (float)opt->grad_scale;
    }
    step->stale = tw_cover(step->stale, groups);
    step->policy = tw_policy_of(tw_globals(opt));
    step->policy.micro_batches *= (float)opt->grad_scale;
    step->measures = isfinite(step->policy.clip_norm) || step->policy.expects_skips;
}

void tw_set_resting(talweg_tensor *tensor, unsigned reason, bool rests)
{
    tensor->rests = rests ? tensor->rests | reason : tensor->rests & ~reason;
    tensor->owner->someone_sits_out |= (tensor->rests & REST_SITS_OUT) != 0;
    tensor->owner->bindings_unchecked |= tw_missing_roles(tensor) != 0;
    tw_bank_refresh(tensor);
}
