/* Options, from the host's doubles to the kernels' structs. */
#include "rules/group.h"
#include "rules/schedule.h"
#include "store/format.h"

_Static_assert(RULE_VALUE_COUNT == 3 * TALWEG_MAX_RULE_OPTIONS, "three values an option");

static float as_float(const tw_spec *spec, tw_common_option option)
{
    return (float)tw_option(spec, option);
}

static uint32_t average_of(const tw_spec *spec)
{
    if (tw_is_on(spec, OPTION_MEAN))
        return AVERAGE_MEAN;
    if (tw_option(spec, OPTION_EMA) == EMA_OFF)
        return AVERAGE_NONE;
    return tw_is_on(spec, OPTION_EMA_CORRECTION) ? AVERAGE_CORRECTED_EMA : AVERAGE_EMA;
}

/* Moves the bounds inward to values of the parameters' format, so that rounding stays inside. */
static void set_bounds(tw_settings *settings, unsigned format, float lower, float upper)
{
    const float above = tw_round_toward(format, lower, INFINITY);
    const float below = tw_round_toward(format, upper, -INFINITY);
    settings->lower_bounds[format] = above <= below ? above : lower;
    settings->upper_bounds[format] = above <= below ? below : upper;
}

tw_settings tw_settings_of(const tw_group *group)
{
    const tw_spec *spec = &group->spec;
    const double ema = fmax(tw_option(spec, OPTION_EMA), 0);
    tw_settings settings = {
        .schedule = tw_schedule_of(spec),
        .mean_start = tw_max((uint64_t)tw_option(spec, OPTION_MEAN_START), 1),
        .lr = as_float(spec, OPTION_LR),
        .weight_decay = as_float(spec, OPTION_WEIGHT_DECAY),
        .l1 = as_float(spec, OPTION_L1),
        .lookahead = (float)tw_lookahead(spec),
        .adaptive_clip = as_float(spec, OPTION_ADAPTIVE_CLIP),
        .clip_value = as_float(spec, OPTION_CLIP_VALUE),
        .one_minus_ema = (float)(1 - ema),
        .log_ema = (float)log(ema),
        .batch_share = (float)(1.0 / tw_option(spec, OPTION_MICRO_BATCHES)),
        .seed = (uint32_t)tw_option(spec, OPTION_SEED),
        .average = average_of(spec),
        .maximize = tw_is_on(spec, OPTION_MAXIMIZE),
        .decoupled_weight_decay = tw_is_on(spec, OPTION_DECOUPLED_WEIGHT_DECAY),
        .cautious_decay = tw_is_on(spec, OPTION_CAUTIOUS_DECAY),
        .zero_grad = tw_is_on(spec, OPTION_ZERO_GRAD),
    };
    for (unsigned format = 0; format < PARAM_FORMATS; format++)
        set_bounds(&settings, format, as_float(spec, OPTION_LOWER_BOUND),
                   as_float(spec, OPTION_UPPER_BOUND));
    for (size_t i = 0; i < tw_own_option_count(spec); i++) {
        float *values = &settings.rule_values[3 * i];
        values[0] = (float)spec->values[i];
        if (spec->options[i]->kind == TALWEG_DECAY) {
            values[1] = (float)(1 - spec->values[i]);
            values[2] = (float)log(spec->values[i]);
        }
    }
    return settings;
}

static bool asks_for_skipping(const tw_spec *spec)
{
    return isfinite(tw_option(spec, OPTION_SKIP_NORM)) || tw_is_on(spec, OPTION_SKIP_NONFINITE) ||
           tw_option(spec, OPTION_LOSS_SCALE) != LOSS_SCALE_OFF;
}

tw_policy tw_policy_of(const tw_spec *spec)
{
    const bool dynamic = tw_option(spec, OPTION_LOSS_SCALE) == LOSS_SCALE_DYNAMIC;
    return (tw_policy){
        .clip_norm = as_float(spec, OPTION_CLIP_NORM),
        .skip_norm = as_float(spec, OPTION_SKIP_NORM),
        .micro_batches = as_float(spec, OPTION_MICRO_BATCHES),
        .growth_factor = as_float(spec, OPTION_GROWTH_FACTOR),
        .backoff_factor = as_float(spec, OPTION_BACKOFF_FACTOR),
        .growth_interval = dynamic ? (uint32_t)tw_option(spec, OPTION_GROWTH_INTERVAL) : 0,
        .expects_skips = asks_for_skipping(spec),
    };
}
