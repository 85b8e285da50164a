/* Stepping, and which tensors take part. */
#include "optimizer/optimizer.h"
#include "rules/combinations.h"

static talweg_status check_thaw(const talweg_tensor *tensor)
{
    if (tensor->is_buffer)
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\" is a buffer, and has no gradient; to train it, add it with "
                       "talweg_add_tensor",
                       tensor->name);
    return tw_check_in_place(tensor->owner, "thaw a tensor that has no state yet");
}

talweg_status talweg_freeze(talweg_tensor *tensor, bool frozen)
{
    TW_REQUIRE(tensor);
    if (!frozen && tensor->layout.stateless) {
        TW_TRY(check_thaw(tensor));
        tensor->owner->someone_thawed = true;
    }
    if (!tensor->bank) {
        tensor->layout.stateless = frozen;
        tensor->layout = tw_layout_in(tw_group_of(tensor), tensor);
    }
    tw_set_resting(tensor, REST_FROZEN, frozen);
    if (tensor->owner->step.attempts == 0) {
        if (!tensor->setup.given)
            tensor->setup.frozen_at_first = frozen;
        tensor->setup.given = true;
        tensor->setup.frozen_at_start = frozen;
    }
    return TALWEG_OK;
}

talweg_status talweg_sit_out(talweg_tensor *tensor)
{
    TW_REQUIRE(tensor);
    tw_set_resting(tensor, REST_SITS_OUT, true);
    return TALWEG_OK;
}

talweg_status talweg_cancel_sit_out(talweg_tensor *tensor)
{
    TW_REQUIRE(tensor);
    tw_set_resting(tensor, REST_SITS_OUT, false);
    return TALWEG_OK;
}

static talweg_status get_ready(talweg_optimizer *opt, cl_uint wait_count, const cl_event *wait_list)
{
    if (wait_count > 0 && !wait_list)
        return TW_FAIL(TALWEG_INVALID, "talweg_step_after: wait_list is NULL");
    TW_TRY(opt->swap == ASCENDED ? tw_check_way_back(opt) : tw_check_in_place(opt, "step"));
    TW_TRY(tw_catch_up(opt));
    TW_TRY(tw_check_bindings(opt));
    for (tw_updater *updater = opt->step.updaters; updater; updater = updater->next)
        TW_TRY(tw_updater_compile_step(updater));
    return tw_enqueue_barrier(opt->device, wait_count, wait_list);
}

static talweg_status update_all(talweg_optimizer *opt)
{
    for (tw_updater *updater = opt->step.updaters; updater; updater = updater->next)
        TW_TRY(tw_step_update(&opt->step, updater, tw_all_tiles(updater)));
    return TALWEG_OK;
}

static void end_sitting_out(talweg_optimizer *opt)
{
    for (size_t i = 0; opt->someone_sits_out && i < opt->tensor_count; i++)
        if (opt->tensors[i]->rests & REST_SITS_OUT)
            tw_set_resting(opt->tensors[i], REST_SITS_OUT, false);
    opt->someone_sits_out = false;
}

static talweg_status end_step(talweg_optimizer *opt, cl_event *done)
{
    TW_TRY(tw_step_end(&opt->step, !opt->resumed));
    opt->open_step = opt->paused_step = 0;
    opt->resumed = opt->watch.is_latest = false;
    end_sitting_out(opt);
    if (done)
        TW_TRY(tw_enqueue_marker(done, opt->device));
    /* A driver may sit on commands, and another queue may be waiting for `done`. */
    return tw_flush(opt->device);
}

static talweg_status take_step(talweg_optimizer *opt, cl_event *done)
{
    TW_TRY(tw_put_back(opt));
    TW_TRY(TW_HOOK(opt, combine_gradients, opt));
    TW_TRY(tw_step_begin(&opt->step));
    TW_TRY(opt->hooks ? opt->hooks->update(opt) : update_all(opt));
    return end_step(opt, done);
}

talweg_status talweg_step_after(talweg_optimizer *opt, cl_uint wait_count,
                                const cl_event *wait_list, cl_event *done)
{
    if (done)
        *done = NULL;
    TW_REQUIRE(opt);
    talweg_status status = tw_begin(opt, CALL_STEP, 0, get_ready(opt, wait_count, wait_list));
    status = tw_end(opt, status == TALWEG_OK ? take_step(opt, done) : status);
    if (status != TALWEG_OK && done)
        tw_drop_event(done);
    return status == TALWEG_OK ? tw_watch_step(opt) : status;
}

talweg_status talweg_step(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    return talweg_step_after(opt, 0, NULL, NULL);
}

const char *talweg_needs_all_gradients(const talweg_optimizer *opt)
{
    return opt ? tw_flagged_in_use(tw_globals(opt), TALWEG_NEEDS_ALL_GRADIENTS) : NULL;
}

talweg_status talweg_can_skip_rows(bool *out, const talweg_optimizer *opt, const char *group)
{
    TW_REQUIRE(out);
    TW_REQUIRE(opt);
    size_t index;
    TW_TRY(tw_find_group(&index, opt, group));
    *out = tw_can_skip_rows(&opt->groups[index]);
    return TALWEG_OK;
}

static talweg_status check_needs_no_other_gradient(const talweg_optimizer *opt)
{
    if (talweg_needs_all_gradients(opt))
        return TW_FAIL(TALWEG_INVALID,
                       "%s needs all gradients before the first update, so it cannot go with a "
                       "step in the backward pass; turn it off, or take whole steps",
                       talweg_needs_all_gradients(opt));
    if (opt->hooks)
        return TW_FAIL(TALWEG_INVALID, "a sharded optimizer combines all gradients, so it cannot "
                                       "step in the backward pass; call talweg_step");
    return TALWEG_OK;
}

static talweg_status open_step(talweg_optimizer *opt)
{
    TW_TRY(tw_take_slabs(&opt->step)); /* once, and not for each tensor's loan */
    TW_TRY(tw_catch_up(opt));
    for (tw_updater *updater = opt->step.updaters; updater; updater = updater->next)
        TW_TRY(tw_updater_compile_step(updater));
    return tw_step_begin_by_tensor(&opt->step);
}

static talweg_status begin_step(talweg_optimizer *opt, uint64_t serial)
{
    TW_TRY(tw_check_in_place(opt, "begin a step"));
    TW_TRY(check_needs_no_other_gradient(opt));
    TW_TRY(tw_settle(opt));
    opt->open_step = serial;
    const talweg_status status = open_step(opt);
    if (status == TALWEG_OK)
        return TALWEG_OK;
    opt->open_step = 0;
    return tw_return_slabs(&opt->step, status);
}

talweg_status talweg_step_begin(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    return begin_step(opt, tw_next_serial());
}

talweg_status talweg_step_resume(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    if (!opt->paused_step || opt->step.attempts == 0)
        return TW_FAIL(TALWEG_INVALID, "no step is paused; call talweg_step_begin");
    TW_TRY(begin_step(opt, opt->paused_step));
    opt->resumed = true;
    opt->step.attempts--;
    opt->step.ended--;
    return TALWEG_OK;
}

static talweg_status check_begun(const talweg_optimizer *opt)
{
    return opt->open_step
               ? TALWEG_OK
               : TW_FAIL(TALWEG_INVALID, "no step is under way; call talweg_step_begin first");
}

static talweg_status check_turn(const talweg_tensor *tensor)
{
    const talweg_optimizer *opt = tensor->owner;
    TW_TRY(check_begun(opt));
    TW_TRY(tw_check_allocated(tensor));
    if (tensor->stepped_in == opt->open_step)
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\" has had its update in this step, which cannot accumulate "
                       "gradients; give it once, when its gradient is complete",
                       tensor->name);
    if (opt->resumed && tw_pools_scalars(tensor))
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\": %s needs all of a step's gradients before its first pause",
                       tensor->name, tw_group_of(tensor)->rule->name);
    if (!tensor->rests)
        TW_TRY(tw_check_present(tensor, tw_missing_roles(tensor)));
    if (tw_is_on(&tw_group_of(tensor)->spec, OPTION_ZERO_GRAD))
        TW_TRY(tw_check_grad_writable(tensor));
    return tw_check_lone_gradient(tensor);
}

static talweg_status update_neighbours(const talweg_tensor *first, size_t count)
{
    talweg_optimizer *opt = first->owner;
    TW_TRY(tw_step_update_tensors(&opt->step, first, count));
    for (size_t i = 0; i < count; i++)
        first->bank->tensors[first->index + i]->stepped_in = opt->open_step;
    return TALWEG_OK;
}

talweg_status talweg_step_tensor(talweg_tensor *tensor)
{
    TW_REQUIRE(tensor);
    TW_TRY(check_turn(tensor));
    TW_TRY(update_neighbours(tensor, 1));
    return tw_flush(tensor->owner->device);
}

talweg_status tw_step_those_given(const talweg_host_tensor *given, size_t count)
{
    for (size_t i = 0; i < count; i++)
        TW_TRY(given[i].grad ? check_turn(given[i].tensor) : TALWEG_OK);
    for (size_t begin = 0, end = 1; begin < count; begin = end++) {
        if (!given[begin].grad)
            continue;
        /* Processes that join each tensor's norms must take the same turns. */
        const bool is_joined = given[begin].tensor->owner->step.join_norms != NULL;
        while (!is_joined && end < count && given[end].grad &&
               tw_bank_follows(given[end].tensor, given[end - 1].tensor))
            end++;
        TW_TRY(update_neighbours(given[begin].tensor, end - begin));
    }
    return TALWEG_OK;
}

/* The tensors that were not given need a launch only for their averages to go on. */
static talweg_status idle_the_rest(talweg_optimizer *opt)
{
    for (size_t i = 0; i < opt->allocated_count; i++) {
        talweg_tensor *tensor = opt->tensors[i];
        const uint32_t stored = tensor->layout.roles & ~tensor->layout.derived;
        if (tensor->stepped_in == opt->open_step || !(stored & ROLE_BIT(ROLE_AVERAGE)))
            continue;
        tw_set_resting(tensor, REST_SITS_OUT, true);
        TW_TRY(update_neighbours(tensor, 1));
    }
    return TALWEG_OK;
}

static talweg_status close_step(talweg_optimizer *opt, bool pauses)
{
    TW_TRY(check_begun(opt));
    const uint64_t serial = opt->open_step;
    TW_TRY(pauses ? TALWEG_OK : idle_the_rest(opt));
    const talweg_status status = end_step(opt, NULL);
    if (opt->open_step)
        return status;
    opt->paused_step = pauses ? serial : 0;
    TW_TRY(tw_return_slabs(&opt->step, status));
    return tw_watch_step(opt);
}

talweg_status talweg_step_end(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    return close_step(opt, false);
}

talweg_status talweg_step_pause(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    return close_step(opt, true);
}

talweg_status talweg_set_grad_scale(talweg_optimizer *opt, double scale)
{
    TW_REQUIRE(opt);
    TW_TRY(tw_check_between_steps(opt, "change the gradients' scale"));
    if (!(scale >= 0x1p-60 && scale <= 0x1p60))
        return TW_FAIL(TALWEG_INVALID, "the gradients' scale cannot be %s; give 2^-60 to 2^60",
                       tw_format_number(scale).text);
    opt->grad_scale = scale;
    tw_publish_groups(opt, (tw_span){0, opt->group_count});
    return TALWEG_OK;
}

talweg_status talweg_zero_grad(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    TW_TRY(tw_check_between_steps(opt, "zero the gradients"));
    for (size_t i = 0; i < opt->tensor_count; i++)
        TW_TRY(tw_check_grad_writable(opt->tensors[i]));
    TW_TRY(tw_catch_up(opt));
    for (size_t i = 0; i < opt->tensor_count; i++)
        opt->tensors[i]->loan.grad_cleared = true;
    return opt->hooks ? opt->hooks->zero_grad(opt) : tw_step_run(&opt->step, PASS_ZERO_GRAD);
}
