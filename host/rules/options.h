/* The options that every rule takes. In a spec they follow the rule's own. */
#ifndef TW_RULES_OPTIONS_H
#define TW_RULES_OPTIONS_H

#include "base/spec.h"

typedef enum {
    OPTION_LR,
    OPTION_WEIGHT_DECAY,
    OPTION_DECOUPLED_WEIGHT_DECAY,
    OPTION_CAUTIOUS_DECAY,
    OPTION_MAXIMIZE,
    OPTION_L1,
    OPTION_LOOKAHEAD,
    OPTION_ADAPTIVE_CLIP,
    OPTION_CLIP_VALUE,
    OPTION_LOWER_BOUND,
    OPTION_UPPER_BOUND,
    OPTION_ZERO_GRAD,
    OPTION_EMA,
    OPTION_EMA_CORRECTION,
    OPTION_MEAN,
    OPTION_MEAN_START,

    OPTION_SCHEDULE,
    OPTION_WARMUP_STEPS,
    OPTION_TOTAL_STEPS,
    /* Each of these belongs to some schedules only. */
    OPTION_END_FACTOR,
    OPTION_GAMMA,
    OPTION_STEP_SIZE,
    OPTION_RESTART_STEPS,
    OPTION_RESTART_GROWTH,
    OPTION_DECAY_STEPS,
    OPTION_PCT_START,
    OPTION_DIV_FACTOR,
    OPTION_FINAL_DIV_FACTOR,

    /* Storage: fixed once the group has a tensor. */
    OPTION_PARAM_DTYPE,
    OPTION_GRAD_DTYPE,
    OPTION_STATE_DTYPE,
    OPTION_MASTER,
    OPTION_ROW_MASK,
    OPTION_SPARSE,

    /* These hold for the whole optimizer, and are read from the group "default". */
    OPTION_CLIP_NORM,
    OPTION_SKIP_NONFINITE,
    OPTION_SKIP_NORM,
    OPTION_LOSS_SCALE,
    OPTION_INITIAL_SCALE,
    OPTION_GROWTH_INTERVAL,
    OPTION_GROWTH_FACTOR,
    OPTION_BACKOFF_FACTOR,
    OPTION_MICRO_BATCHES,
    OPTION_SEED,
    OPTION_MONITOR,

    OPTION_COUNT,
    FIRST_SCHEDULE_DETAIL = OPTION_END_FACTOR,
    FIRST_STORAGE_OPTION = OPTION_PARAM_DTYPE,
    FIRST_GLOBAL_OPTION = OPTION_CLIP_NORM,
} tw_common_option;

/* The values of the words that some options take. */
enum {
    EMA_OFF = -1,
    LOOKAHEAD_MOMENTUM = -1,
    LOSS_SCALE_OFF = -1,
    LOSS_SCALE_DYNAMIC = -2,
    MASTER_NONE = 1
};

extern const talweg_option tw_common_options[OPTION_COUNT + 1];

/* Where one of the rule's `own` options has the name of a schedule's detail, such as gamma, that
 * detail is called schedule_gamma. */
void tw_add_common_options(tw_spec *spec, const talweg_option *own);
/* The name of the first option that has the flag and is not at its initial value, or NULL. */
const char *tw_flagged_in_use(const tw_spec *spec, talweg_option_flag flag);

static inline size_t tw_own_option_count(const tw_spec *spec)
{
    return spec->count - OPTION_COUNT;
}

static inline size_t tw_common_index(const tw_spec *spec, tw_common_option option)
{
    return tw_own_option_count(spec) + option;
}

static inline double tw_option(const tw_spec *spec, tw_common_option option)
{
    return spec->values[tw_common_index(spec, option)];
}

static inline bool tw_is_given(const tw_spec *spec, tw_common_option option)
{
    return spec->given[tw_common_index(spec, option)];
}

static inline bool tw_is_on(const tw_spec *spec, tw_common_option option)
{
    return tw_option(spec, option) != 0;
}

#endif
