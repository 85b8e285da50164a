/* The step, as the host enqueues it. Its cost follows the banks, not the tensors. */
#include <stdlib.h>

#include "optim/sharded.h"

static talweg_status upload_settings(talweg_optimizer *opt)
{
    const size_t first = opt->stale_begin;
    const size_t end = tw_min(opt->stale_end, opt->settings.bytes / sizeof(tw_settings));
    if (first >= end)
        return TALWEG_OK;
    tw_settings *settings = malloc((end - first) * sizeof *settings);
    if (!settings)
        return TW_OUT_OF_MEMORY();
    for (size_t i = first; i < end; i++)
        settings[i - first] = tw_settings_of(&opt->groups[i]);
    const talweg_status status =
        tw_upload(opt->device, opt->settings.handle, first * sizeof *settings, settings,
                  (end - first) * sizeof *settings);
    free(settings);
    return status;
}

talweg_status tw_catch_up(talweg_optimizer *opt)
{
    if (opt->allocated_count < opt->tensor_count)
        return tw_check_allocated(opt->tensors[opt->allocated_count]);
    TW_TRY(tw_check_disjoint(opt));
    TW_TRY(upload_settings(opt));
    opt->stale_begin = opt->stale_end = 0;
    for (tw_stage *stage = opt->stages; stage; stage = stage->next)
        TW_TRY(tw_bank_sync(&stage->bank));
    return TALWEG_OK;
}

tw_shared_arguments tw_shared_arguments_of(const talweg_optimizer *opt)
{
    const tw_spec *globals = tw_globals(opt);
    return (tw_shared_arguments){
        .launch.attempts = opt->attempts,
        .launch.seed = (uint32_t)tw_option(globals, OPTION_SEED),
        .launch.measured = tw_measures_norm(opt),
        .launch.factor = (float)(1 / tw_option(globals, OPTION_MICRO_BATCHES)),
        .groups = opt->settings.handle,
        .ledger = opt->ledger.handle,
        .partials = opt->partials.handle,
        .host_groups = opt->groups,
    };
}

talweg_status tw_run_pass(talweg_optimizer *opt, tw_pass pass)
{
    /* Compiling first means that a failure leaves no bank ahead of another. */
    for (tw_stage *stage = opt->stages; stage; stage = stage->next)
        TW_TRY(tw_stage_compile(stage, pass));
    const tw_shared_arguments shared = tw_shared_arguments_of(opt);
    for (tw_stage *stage = opt->stages; stage; stage = stage->next)
        TW_TRY(tw_stage_launch(stage, pass, &shared));
    return TALWEG_OK;
}

void tw_set_resting(talweg_tensor *tensor, bool frozen, bool sits_out)
{
    tensor->frozen = frozen;
    tensor->sits_out = sits_out;
    tensor->owner->someone_sits_out |= sits_out;
    tensor->owner->bindings_unchecked |= tw_missing_roles(tensor) != 0;
    tw_bank_refresh(tensor);
}

talweg_status talweg_freeze(talweg_tensor *tensor, bool frozen)
{
    TW_REQUIRE(tensor);
    tw_set_resting(tensor, frozen, tensor->sits_out);
    if (tensor->owner->attempts == 0) {
        tensor->freeze_given = true;
        tensor->frozen_at_start = frozen;
    }
    return TALWEG_OK;
}

talweg_status talweg_sit_out(talweg_tensor *tensor)
{
    TW_REQUIRE(tensor);
    tw_set_resting(tensor, tensor->frozen, true);
    return TALWEG_OK;
}

talweg_status talweg_cancel_sit_out(talweg_tensor *tensor)
{
    TW_REQUIRE(tensor);
    tw_set_resting(tensor, tensor->frozen, false);
    return TALWEG_OK;
}

static talweg_status get_ready(talweg_optimizer *opt, cl_uint wait_count, const cl_event *wait_list)
{
    if (wait_count > 0 && !wait_list)
        return TW_FAIL(TALWEG_INVALID, "talweg_step_after: wait_list is NULL");
    TW_TRY(opt->displacement == ASCENDED ? tw_check_way_back(opt) : tw_check_in_place(opt, "step"));
    TW_TRY(tw_catch_up(opt));
    TW_TRY(tw_check_bindings(opt));
    for (tw_stage *stage = opt->stages; stage; stage = stage->next)
        TW_TRY(tw_stage_compile_step(stage));
    return tw_enqueue_barrier(opt->device, wait_count, wait_list);
}

static talweg_status enqueue_passes(talweg_optimizer *opt)
{
    TW_TRY(tw_put_back(opt));
    TW_TRY(tw_run_pass(opt, PASS_SORT));
    if (tw_measures_norm(opt))
        TW_TRY(tw_decide_step(opt));
    const tw_shared_arguments shared = tw_shared_arguments_of(opt);
    for (tw_stage *stage = opt->stages; stage; stage = stage->next)
        TW_TRY(tw_stage_update(stage, &shared));
    return TALWEG_OK;
}

static void count_step(talweg_optimizer *opt)
{
    opt->attempts++;
    opt->last_step_measured = tw_measures_norm(opt);
    for (size_t i = 0; opt->someone_sits_out && i < opt->tensor_count; i++)
        if (opt->tensors[i]->sits_out)
            tw_set_resting(opt->tensors[i], opt->tensors[i]->frozen, false);
    opt->someone_sits_out = false;
}

static talweg_status take_step(talweg_optimizer *opt, cl_event *done)
{
    TW_TRY(opt->shard ? tw_exchange_and_update(opt) : enqueue_passes(opt));
    count_step(opt);
    if (done)
        TW_TRY(tw_enqueue_marker(done, opt->device));
    /* A driver may sit on commands, and another queue may be waiting for `done`. */
    return tw_flush(opt->device);
}

talweg_status talweg_step_after(talweg_optimizer *opt, cl_uint wait_count,
                                const cl_event *wait_list, cl_event *done)
{
    if (done)
        *done = NULL;
    TW_REQUIRE(opt);
    talweg_status status = tw_begin_round(opt, CALL_STEP, get_ready(opt, wait_count, wait_list));
    status = tw_end_round(opt, status == TALWEG_OK ? take_step(opt, done) : status);
    if (status != TALWEG_OK && done)
        tw_drop_event(done);
    return status == TALWEG_OK ? tw_watch_step(opt) : status;
}

talweg_status talweg_step(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    return talweg_step_after(opt, 0, NULL, NULL);
}

talweg_status talweg_zero_grad(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    for (size_t i = 0; i < opt->tensor_count; i++)
        TW_TRY(tw_check_grad_writable(opt->tensors[i]));
    TW_TRY(tw_catch_up(opt));
    for (size_t i = 0; i < opt->tensor_count; i++)
        opt->tensors[i]->grad_cleared = true;
    return opt->shard ? tw_clear_own_gradients(opt, true) : tw_run_pass(opt, PASS_ZERO_GRAD);
}
