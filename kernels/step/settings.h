/* Options as the kernels read them. This file is C and OpenCL C at once. */
#ifndef TW_SETTINGS_H
#define TW_SETTINGS_H

#include "step/schedule.h"

enum {
    AVERAGE_NONE,
    AVERAGE_EMA,
    AVERAGE_CORRECTED_EMA,
    AVERAGE_MEAN
};

enum {
    PARAM_FORMATS = 3,    /* the first of formats/table.h, which can hold parameters */
    RULE_VALUE_COUNT = 48 /* 16 options, each with its complement and its logarithm */
};

/* One for each group. */
typedef struct {
    tw_schedule schedule;
    uint64_t mean_start;
    float lr, weight_decay, l1, lookahead;
    float adaptive_clip, clip_value, lower_bounds[PARAM_FORMATS], upper_bounds[PARAM_FORMATS];
    float one_minus_ema, log_ema;
    float batch_share; /* 1 / micro_batches */
    uint32_t seed;
    uint32_t average, maximize, decoupled_weight_decay, cautious_decay, zero_grad;
    float rule_values[RULE_VALUE_COUNT];
    uint32_t padding;
} tw_settings;

/* What the global norm decides. */
typedef struct {
    float clip_norm, skip_norm;
    float micro_batches;
    float growth_factor, backoff_factor;
    uint32_t growth_interval; /* 0 for a fixed loss scale */
    uint32_t expects_skips;   /* the caller asked for skipping, and not only for clipping */
} tw_policy;

#endif
