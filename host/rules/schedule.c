#include "rules/schedule.h"

#include "base/error.h"

#define BIT(option) ((uint64_t)1 << OPTION_##option)

static const struct {
    uint64_t takes;
    uint64_t needs; /* one of these at least */
    tw_common_option period;
} schedules[] = {
    [SCHEDULE_CONSTANT] = {0},
    [SCHEDULE_STEP] = {BIT(GAMMA) | BIT(STEP_SIZE), BIT(STEP_SIZE), OPTION_STEP_SIZE},
    [SCHEDULE_EXPONENTIAL] = {BIT(GAMMA), BIT(GAMMA)},
    [SCHEDULE_LINEAR] = {BIT(END_FACTOR), BIT(TOTAL_STEPS)},
    [SCHEDULE_COSINE] = {BIT(END_FACTOR) | BIT(RESTART_STEPS) | BIT(RESTART_GROWTH),
                         BIT(TOTAL_STEPS) | BIT(RESTART_STEPS), OPTION_RESTART_STEPS},
    [SCHEDULE_INVERSE_SQRT] = {0},
    [SCHEDULE_WSD] = {BIT(END_FACTOR) | BIT(DECAY_STEPS), BIT(TOTAL_STEPS), OPTION_DECAY_STEPS},
    [SCHEDULE_ONE_CYCLE] = {BIT(PCT_START) | BIT(DIV_FACTOR) | BIT(FINAL_DIV_FACTOR),
                            BIT(TOTAL_STEPS)},
};

static unsigned kind_of(const tw_spec *spec)
{
    return (unsigned)tw_option(spec, OPTION_SCHEDULE);
}

static tw_number_text name_of(const tw_spec *spec)
{
    return tw_option_format(&tw_common_options[OPTION_SCHEDULE], kind_of(spec));
}

static talweg_status drop_ignored_options(tw_spec *spec, const tw_spec *before)
{
    for (unsigned option = FIRST_SCHEDULE_DETAIL; option < FIRST_STORAGE_OPTION; option++) {
        if (schedules[kind_of(spec)].takes >> option & 1)
            continue;
        const talweg_option *ignored = spec->options[tw_common_index(spec, option)];
        const double value = tw_option(spec, option);
        if (value != tw_option(before, option) && value != ignored->initial)
            return TW_FAIL(TALWEG_INVALID, "%s: %s has no effect with schedule=%s", spec->owner,
                           ignored->name, name_of(spec).text);
        spec->values[tw_common_index(spec, option)] = ignored->initial;
        spec->given[tw_common_index(spec, option)] = false;
    }
    return TALWEG_OK;
}

static talweg_status check_needs(const tw_spec *spec)
{
    const char *missing = NULL;
    for (unsigned option = 0; option < OPTION_COUNT; option++) {
        if (!(schedules[kind_of(spec)].needs >> option & 1))
            continue;
        const bool given = spec->given[tw_common_index(spec, option)] ||
                           tw_option(spec, option) != tw_common_options[option].initial;
        if (given && tw_is_on(spec, option))
            return TALWEG_OK;
        missing = missing ? missing : spec->options[tw_common_index(spec, option)]->name;
    }
    return missing ? TW_FAIL(TALWEG_INVALID, "%s: schedule=%s needs %s", spec->owner,
                             name_of(spec).text, missing)
                   : TALWEG_OK;
}

talweg_status tw_schedule_validate(tw_spec *spec, const tw_spec *before)
{
    TW_TRY(drop_ignored_options(spec, before));
    TW_TRY(check_needs(spec));
    const double total = tw_option(spec, OPTION_TOTAL_STEPS);
    const double decay = tw_option(spec, OPTION_DECAY_STEPS);
    if (total > 0 && tw_option(spec, OPTION_WARMUP_STEPS) + decay > total)
        return TW_FAIL(TALWEG_INVALID, "%s: warmup_steps%s cannot be more than total_steps",
                       spec->owner, decay > 0 ? " and decay_steps together" : "");
    return TALWEG_OK;
}

static uint64_t period_of(const tw_spec *spec, uint64_t span)
{
    const unsigned kind = kind_of(spec);
    if (!schedules[kind].period)
        return 1;
    const uint64_t period = (uint64_t)tw_option(spec, schedules[kind].period);
    return kind == SCHEDULE_WSD && period == 0 ? tw_divide_up(span, 10) : period;
}

tw_schedule tw_schedule_of(const tw_spec *spec)
{
    const uint64_t warmup = (uint64_t)tw_option(spec, OPTION_WARMUP_STEPS);
    const uint64_t total = (uint64_t)tw_option(spec, OPTION_TOTAL_STEPS);
    const uint64_t span = total ? total - warmup : ENDLESS;
    const double start = 1 / tw_option(spec, OPTION_DIV_FACTOR);
    const double end = kind_of(spec) == SCHEDULE_ONE_CYCLE
                           ? start / tw_option(spec, OPTION_FINAL_DIV_FACTOR)
                           : tw_option(spec, OPTION_END_FACTOR);
    return (tw_schedule){
        .kind = kind_of(spec),
        .warmup = warmup,
        .span = span,
        .period = period_of(spec, span),
        .period_growth = (uint32_t)tw_option(spec, OPTION_RESTART_GROWTH),
        .log_gamma = (float)log(tw_option(spec, OPTION_GAMMA)),
        .start_factor = (float)start,
        .end_factor = (float)end,
        .peak = (float)(tw_option(spec, OPTION_PCT_START) * (double)span - 1),
    };
}
