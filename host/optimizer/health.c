/* Telling the caller that a run has gone wrong. The kernels note trouble in the ledger, talweg_wait
 * reports it, and for a caller that never waits, the steps look at the ledger now and then. */
#include <inttypes.h>

#include "optimizer/optimizer.h"
#include "rules/schedule.h"

/* A copy of the ledger is requested after this many steps, and read as many steps later. */
enum {
    WATCH_STEPS = 400
};

/* Takes a field of the ledger. NULL if that tensor has been removed since. */
static const talweg_tensor *tensor_of(const talweg_optimizer *opt, uint32_t serial_plus_one)
{
    for (size_t i = 0; i < opt->tensor_count; i++)
        if (opt->tensors[i]->serial == serial_plus_one - 1)
            return opt->tensors[i];
    return NULL;
}

static const char *name_of(const talweg_tensor *tensor)
{
    return tensor ? tensor->name : "(removed)";
}

static talweg_status clear_field(talweg_optimizer *opt, size_t field)
{
    const uint32_t none = 0;
    return tw_write_bytes(opt->device, opt->step.ledger.handle, field, &none, sizeof none);
}

static talweg_status report_stray_index(talweg_optimizer *opt, const tw_ledger *ledger)
{
    TW_TRY(clear_field(opt, offsetof(tw_ledger, stray_tensor)));
    const talweg_tensor *tensor = tensor_of(opt, ledger->stray_tensor);
    return TW_FAIL(
        TALWEG_INVALID,
        "tensor \"%s\" was given a row index outside [0, %s); the step left those entries out",
        name_of(tensor),
        tensor ? tw_format_shape(1, &(size_t){tw_row_count(tensor)}).text : "rows");
}

static talweg_status report_held(talweg_optimizer *opt, const tw_ledger *ledger)
{
    TW_TRY(clear_field(opt, offsetof(tw_ledger, held_tensor)));
    const uint64_t count = tw_held_count(ledger) - opt->watch.held;
    opt->watch.held += count;
    const talweg_tensor *tensor = tensor_of(opt, ledger->held_tensor);
    return TW_FAIL(
        TALWEG_NONFINITE,
        "%" PRIu64 " element%s would have become NaN or infinite and kept %s instead, in "
        "tensor \"%s\" at least; check its gradient, or lower the rate%s",
        count, count == 1 ? "" : "s", count == 1 ? "its value" : "their values", name_of(tensor),
        tensor && tw_unproven_signs(tw_group_of(tensor)->rule)
            ? "; or its rule put a negative value in a nonnegative slot"
            : "");
}

static void append_cause_of_skip(const talweg_optimizer *opt, const tw_ledger *ledger)
{
    if (ledger->skip_tensor)
        tw_append_error("the gradient of tensor \"%s\" was NaN or infinite",
                        name_of(tensor_of(opt, ledger->skip_tensor)));
    else if (opt->joiner.call && !isfinite(ledger->norm))
        tw_append_error("a gradient of another process was NaN or infinite");
    else
        tw_append_error("the gradient's norm was above skip_norm");
}

static talweg_status report_unexpected_skips(talweg_optimizer *opt, const tw_ledger *ledger)
{
    const uint32_t count = ledger->unexpected_skips - opt->watch.unexpected_skips;
    opt->watch.unexpected_skips += count;
    opt->watch.stalls = ledger->stalls;
    tw_set_error("clip_norm skipped %" PRIu32 " step%s: ", count, count == 1 ? "" : "s");
    append_cause_of_skip(opt, ledger);
    tw_append_error("; check it, or give skip_nonfinite=true to skip such steps quietly");
    return TALWEG_NONFINITE;
}

static talweg_status report_stall(talweg_optimizer *opt, const tw_ledger *ledger)
{
    opt->watch.stalls = ledger->stalls;
    tw_set_error("the run has stopped learning: %d or more steps in a row were skipped, and at the "
                 "last ",
                 STALL_STEPS);
    append_cause_of_skip(opt, ledger);
    return TALWEG_STALLED;
}

static bool has_run_out(const tw_group *group, uint64_t taken)
{
    if (!group->has_tensors || !tw_is_on(&group->spec, OPTION_SCHEDULE) || taken < STALL_STEPS)
        return false;
    return tw_schedule_factor(tw_schedule_of(&group->spec), taken - STALL_STEPS) == 0;
}

static talweg_status report_spent_schedules(talweg_optimizer *opt, uint64_t taken)
{
    const tw_group *spent = NULL;
    for (tw_group *group = opt->groups; group < opt->groups + opt->group_count; group++) {
        const bool ran_out = has_run_out(group, taken);
        if (ran_out && !group->end_reported && !spent)
            spent = group;
        group->end_reported = ran_out;
    }
    if (!spent)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_STALLED,
                   "group \"%s\" has stopped learning: its schedule has been at a rate of 0 for %d "
                   "or more steps; raise total_steps or end_factor, or stop here",
                   spent->name, STALL_STEPS);
}

static bool has_news(const talweg_optimizer *opt, const tw_ledger *ledger)
{
    return ledger->stray_tensor || ledger->held_tensor || ledger->stalls != opt->watch.stalls ||
           ledger->unexpected_skips != opt->watch.unexpected_skips;
}

static void drop_request(tw_watch *watch)
{
    tw_drop_event(&watch->arrival);
    watch->steps = 0;
}

talweg_status tw_request_ledger(talweg_optimizer *opt)
{
    tw_watch *watch = &opt->watch;
    tw_drop_event(&watch->arrival);
    watch->attempts = opt->step.attempts;
    watch->is_latest = true;
    return tw_enqueue_read(opt->device, opt->step.ledger.handle, 0, watch->ledger,
                           sizeof *watch->ledger, &watch->arrival);
}

/* A copy that was requested since the last step spares the queue a round trip. */
static talweg_status await_ledger(tw_ledger *out, talweg_optimizer *opt)
{
    const tw_watch *watch = &opt->watch;
    if (!watch->arrival || !watch->is_latest || opt->open_step)
        return tw_read_bytes(opt->device, opt->step.ledger.handle, 0, out, sizeof *out);
    TW_TRY(tw_finish(opt->device));
    TW_TRY(tw_await(watch->arrival));
    *out = *watch->ledger;
    return TALWEG_OK;
}

talweg_status talweg_wait(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    tw_ledger ledger;
    const talweg_status status = await_ledger(&ledger, opt);
    drop_request(&opt->watch);
    TW_TRY(status);
    if (ledger.stray_tensor)
        return report_stray_index(opt, &ledger);
    if (ledger.unexpected_skips != opt->watch.unexpected_skips)
        return report_unexpected_skips(opt, &ledger);
    if (ledger.stalls != opt->watch.stalls)
        return report_stall(opt, &ledger);
    if (ledger.held_tensor)
        return report_held(opt, &ledger);
    return report_spent_schedules(opt, opt->step.attempts - ledger.skipped);
}

/* Waiting for the last copy is what bounds the queue. It has long arrived, unless the device lags.
 */
talweg_status tw_watch_step(talweg_optimizer *opt)
{
    tw_watch *watch = &opt->watch;
    if (++watch->steps < WATCH_STEPS)
        return TALWEG_OK;
    if (watch->arrival) {
        TW_TRY(tw_await(watch->arrival));
        if (has_news(opt, watch->ledger))
            return talweg_wait(opt);
        TW_TRY(report_spent_schedules(opt, watch->attempts - watch->ledger->skipped));
    }
    watch->steps = 0;
    return tw_request_ledger(opt);
}

talweg_status tw_resume_run(talweg_optimizer *opt, const tw_ledger *ledger, uint64_t attempts)
{
    TW_TRY(tw_write_bytes(opt->device, opt->step.ledger.handle, 0, ledger, sizeof *ledger));
    drop_request(&opt->watch);
    opt->watch.stalls = ledger->stalls;
    opt->watch.unexpected_skips = ledger->unexpected_skips;
    opt->watch.held = tw_held_count(ledger);
    opt->step.attempts = attempts;
    return TALWEG_OK;
}
