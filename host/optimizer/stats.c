/* Statistics, from snapshots: a run's of the ledger, and the tensors' of their progress. */
#include "base/array.h"
#include "optimizer/optimizer.h"
#include "rules/schedule.h"

static tw_rate rate_of(const tw_group *group)
{
    return (tw_rate){tw_option(&group->spec, OPTION_LR), tw_schedule_of(&group->spec)};
}

/* Gives the snapshot a rate for each group that was added since it was taken. */
static talweg_status list_rates(talweg_optimizer *opt)
{
    tw_snapshot *snapshot = &opt->snapshot;
    for (; snapshot->rate_count < opt->group_count; snapshot->rate_count++) {
        TW_TRY(TW_MAKE_ROOM(snapshot->rates, snapshot->rate_count));
        snapshot->rates[snapshot->rate_count] = rate_of(&opt->groups[snapshot->rate_count]);
    }
    return TALWEG_OK;
}

talweg_status talweg_stats_request(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    tw_snapshot *snapshot = &opt->snapshot;
    TW_TRY(list_rates(opt));
    cl_event arrival;
    TW_TRY(tw_enqueue_read(opt->device, opt->step.ledger.handle, 0, snapshot->ledger,
                           sizeof *snapshot->ledger, &arrival));
    tw_drop_event(&snapshot->arrival);
    snapshot->arrival = arrival;
    snapshot->attempts = opt->step.attempts;
    snapshot->measured = opt->step.measured;
    for (size_t i = 0; i < opt->group_count; i++)
        snapshot->rates[i] = rate_of(&opt->groups[i]);
    return tw_flush(opt->device);
}

bool talweg_stats_ready(talweg_optimizer *opt)
{
    return opt && opt->snapshot.arrival && tw_has_ended(opt->snapshot.arrival);
}

static talweg_stats stats_of(const tw_ledger *ledger, uint64_t attempts, bool measured,
                             tw_rate rate)
{
    const uint64_t step = attempts - ledger->skipped;
    return (talweg_stats){
        .step = step,
        .skipped = ledger->skipped,
        .held_back = tw_held_count(ledger),
        .lr = rate.lr * tw_schedule_factor(rate.schedule, tw_max(step, 1) - 1),
        .grad_norm = measured ? ldexp((double)ledger->norm, ledger->norm_exponent) : NAN,
        .loss_scale = ledger->loss_scale,
        .streak = ledger->finite_streak,
    };
}

talweg_status talweg_stats_read(talweg_stats *out, talweg_optimizer *opt, const char *group)
{
    TW_REQUIRE(out);
    TW_REQUIRE(opt);
    size_t index;
    TW_TRY(tw_find_group(&index, opt, group));
    tw_snapshot *snapshot = &opt->snapshot;
    if (!snapshot->arrival) {
        tw_ledger ledger;
        TW_TRY(tw_read_bytes(opt->device, opt->step.ledger.handle, 0, &ledger, sizeof ledger));
        *out =
            stats_of(&ledger, opt->step.attempts, opt->step.measured, rate_of(&opt->groups[index]));
        return TALWEG_OK;
    }
    TW_TRY(list_rates(opt));
    TW_TRY(tw_await(snapshot->arrival));
    tw_drop_event(&snapshot->arrival);
    *out =
        stats_of(snapshot->ledger, snapshot->attempts, snapshot->measured, snapshot->rates[index]);
    return TALWEG_OK;
}

static talweg_status write_stats(talweg_optimizer *opt, talweg_stats *stats)
{
    TW_TRY(tw_begin(opt, CALL_WRITE_STATS, 0, TALWEG_OK));
    TW_TRY(TW_HOOK(opt, broadcast, opt, stats, sizeof *stats));
    if (stats->step > INT64_MAX || stats->skipped > INT64_MAX || stats->streak > INT32_MAX)
        return TW_FAIL(TALWEG_INVALID,
                       "step and skipped must be below 2^63, and streak below 2^31");
    tw_ledger ledger;
    TW_TRY(tw_read_bytes(opt->device, opt->step.ledger.handle, 0, &ledger, sizeof ledger));
    if (tw_option(tw_globals(opt), OPTION_LOSS_SCALE) == LOSS_SCALE_DYNAMIC) {
        if (!(stats->loss_scale >= 0x1p-60 && stats->loss_scale <= 0x1p60))
            return TW_FAIL(TALWEG_INVALID, "a loss scale cannot be %s; give one from 2^-60 to 2^60",
                           tw_format_number(stats->loss_scale).text);
        ledger.loss_scale = (float)stats->loss_scale;
        ledger.finite_streak = (uint32_t)stats->streak;
    }
    ledger.skipped = stats->skipped;
    ledger.held_low = (uint32_t)stats->held_back;
    ledger.held_high = stats->held_back >> 32;
    ledger.held_tensor = 0;
    return tw_resume_run(opt, &ledger, stats->step + stats->skipped);
}

talweg_status talweg_stats_write(talweg_optimizer *opt, const talweg_stats *stats)
{
    TW_REQUIRE(opt);
    TW_REQUIRE(stats);
    talweg_stats copy = *stats;
    return tw_end(opt, write_stats(opt, &copy));
}

talweg_status talweg_get_loss_scale_view(talweg_view *out, talweg_optimizer *opt)
{
    TW_REQUIRE(out);
    TW_REQUIRE(opt);
    *out = (talweg_view){opt->step.ledger.handle, offsetof(tw_ledger, loss_scale) / sizeof(float)};
    return TALWEG_OK;
}

static talweg_status check_monitored(const talweg_optimizer *opt)
{
    if (tw_is_on(tw_globals(opt), OPTION_MONITOR))
        return tw_check_between_steps(opt, "ask for the tensors' norms");
    return TW_FAIL(TALWEG_INVALID, "the steps do not keep the tensors' norms; give monitor=true");
}

/* It grows only after talweg_allocate, so a steady run never waits here. */
static talweg_status make_room_for_rows(tw_tensor_snapshot *snapshot, talweg_device *device,
                                        size_t count)
{
    if (count <= snapshot->capacity)
        return TALWEG_OK;
    if (snapshot->capacity > 0)
        TW_TRY(tw_finish(device));
    tw_pinned_release(device, &snapshot->rows);
    snapshot->capacity = 0;
    TW_TRY(tw_pinned_create(&snapshot->rows, device, count * sizeof(tw_progress)));
    snapshot->capacity = count;
    return TALWEG_OK;
}

talweg_status talweg_tensor_stats_request(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    TW_TRY(check_monitored(opt));
    TW_TRY(tw_finish_move(opt));
    TW_TRY(tw_step_total_norms(&opt->step));
    tw_tensor_snapshot *snapshot = &opt->tensor_snapshot;
    tw_drop_event(&snapshot->arrival);
    TW_TRY(make_room_for_rows(snapshot, opt->device, opt->allocated_count));
    snapshot->stamp = tw_stamp_of(opt->step.ended);
    size_t count = 0;
    for (const tw_updater *updater = opt->step.updaters; updater; updater = updater->next) {
        const tw_bank *bank = &updater->bank;
        TW_TRY(tw_enqueue_read(opt->device, bank->progress[bank->current].handle, 0,
                               (tw_progress *)snapshot->rows.data + count,
                               bank->tensor_count * sizeof(tw_progress), NULL));
        for (size_t i = 0; i < bank->tensor_count; i++)
            bank->tensors[i]->snapshot_row = ++count;
    }
    TW_TRY(tw_enqueue_marker(&snapshot->arrival, opt->device));
    return tw_flush(opt->device);
}

bool talweg_tensor_stats_ready(talweg_optimizer *opt)
{
    return opt && opt->tensor_snapshot.arrival && tw_has_ended(opt->tensor_snapshot.arrival);
}

static talweg_tensor_stats stats_in(const tw_tensor_snapshot *snapshot, const talweg_tensor *tensor)
{
    const tw_progress *rows = snapshot->rows.data;
    if (!tensor->snapshot_row || rows[tensor->snapshot_row - 1].stamp != snapshot->stamp)
        return (talweg_tensor_stats){.weight_norm = NAN};
    const tw_norms norms = rows[tensor->snapshot_row - 1].norms;
    return (talweg_tensor_stats){norms.gradient, norms.weights, norms.update};
}

talweg_status talweg_tensor_stats_read(talweg_tensor_stats *out, talweg_optimizer *opt,
                                       size_t count)
{
    TW_REQUIRE(opt);
    if (count > 0)
        TW_REQUIRE(out);
    if (count != opt->tensor_count)
        return TW_FAIL(TALWEG_INVALID, "the count is %zu, but the optimizer has %zu tensors", count,
                       opt->tensor_count);
    tw_tensor_snapshot *snapshot = &opt->tensor_snapshot;
    if (!snapshot->arrival)
        TW_TRY(talweg_tensor_stats_request(opt));
    TW_TRY(tw_await(snapshot->arrival));
    tw_drop_event(&snapshot->arrival);
    for (size_t i = 0; i < count; i++)
        out[i] = stats_in(snapshot, opt->tensors[i]);
    return TALWEG_OK;
}
