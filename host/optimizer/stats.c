/* A run's statistics, from snapshots of the device's ledger. */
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

talweg_status talweg_stats_read(talweg_stats *out, talweg_optimizer *opt, const char *group)
{
    TW_REQUIRE(out);
    TW_REQUIRE(opt);
    size_t index;
    TW_TRY(tw_find_group(&index, opt, group));
    tw_snapshot *snapshot = &opt->snapshot;
    TW_TRY(snapshot->arrival ? list_rates(opt) : talweg_stats_request(opt));
    TW_TRY(tw_await(snapshot->arrival));
    tw_drop_event(&snapshot->arrival);

    const tw_ledger *ledger = snapshot->ledger;
    const tw_rate rate = snapshot->rates[index];
    const uint64_t step = snapshot->attempts - ledger->skipped;
    *out = (talweg_stats){
        .step = step,
        .skipped = ledger->skipped,
        .held_back = tw_held_count(ledger),
        .lr = rate.lr * tw_schedule_factor(rate.schedule, tw_max(step, 1) - 1),
        .grad_norm = snapshot->measured ? ldexp((double)ledger->norm, ledger->norm_exponent) : NAN,
        .loss_scale = ledger->loss_scale,
        .streak = ledger->finite_streak,
    };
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
