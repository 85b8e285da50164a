/* Learning-rate schedules. This file is C and OpenCL C at once: the device follows the schedule,
 * since it decides which steps count, and the host reports it. */
#ifndef TW_SCHEDULE_H
#define TW_SCHEDULE_H

#ifndef __OPENCL_VERSION__
#include <tgmath.h>
#endif

#include "common/tables.h"

enum {
    SCHEDULE_CONSTANT,
    SCHEDULE_STEP,
    SCHEDULE_EXPONENTIAL,
    SCHEDULE_LINEAR,
    SCHEDULE_COSINE,
    SCHEDULE_INVERSE_SQRT,
    SCHEDULE_WSD,
    SCHEDULE_ONE_CYCLE
};

#define ENDLESS (~(uint64_t)0)

typedef struct {
    uint64_t warmup;
    uint64_t span;   /* the steps after warm-up; ENDLESS without total_steps */
    uint64_t period; /* of a stair, of the first cosine, or of the final decay */
    uint32_t kind;
    uint32_t period_growth;
    float log_gamma;
    float start_factor, end_factor;
    float peak; /* the step at which one-cycle turns */
} tw_schedule;

/* Falls from 1 to 0 over `span` steps. Counting what is left keeps small rates accurate. */
static inline float tw_share_left(uint64_t step, uint64_t span)
{
    return step < span ? (float)(span - step) / (float)span : 0;
}

/* (1 - cos(pi x)) / 2, without its cancellation near 0. */
static inline float tw_half_cosine(float x)
{
#ifdef __NV_CL_C_VERSION /* whose sin would give every kernel a stack frame */
    const float sine = sinpi(x / 2);
#else
    const float sine = sin(1.57079633F * x);
#endif
    return sine * sine;
}

static inline float tw_between(float low, float share)
{
    return low + (1 - low) * share;
}

static inline float tw_share_left_until_restart(tw_schedule s, uint64_t step)
{
    uint64_t period = s.period;
    if (s.period_growth == 1)
        step %= period;
    for (; step >= period; period *= s.period_growth)
        step -= period;
    return tw_share_left(step, period);
}

static inline float tw_one_cycle_factor(tw_schedule s, uint64_t step)
{
    const float now = (float)step, last = (float)s.span - 1;
    if (now < s.peak)
        return tw_between(s.start_factor, tw_half_cosine(now / s.peak));
    if (last <= s.peak)
        return 1;
    return tw_between(s.end_factor,
                      now < last ? tw_half_cosine((last - now) / (last - s.peak)) : 0);
}

/* The share of its rate that a group gets after `taken` steps. */
static inline float tw_schedule_factor(tw_schedule s, uint64_t taken)
{
    if (taken < s.warmup)
        return (float)(taken + 1) / (float)s.warmup;
    if (s.span == 0)
        return 1;
    const uint64_t step = taken - s.warmup;
    /* A schedule that runs out at no value of its own keeps the rate of its last step. */
    const uint64_t held = step < s.span ? step : s.span - 1;
    switch (s.kind) {
    case SCHEDULE_STEP:
    case SCHEDULE_EXPONENTIAL: {
        const uint64_t stairs = held / s.period;
        return exp(s.log_gamma * (float)stairs);
    }
    case SCHEDULE_LINEAR:
        return tw_between(s.end_factor, tw_share_left(step, s.span));
    case SCHEDULE_COSINE:
        return tw_between(s.end_factor,
                          tw_half_cosine(s.period ? tw_share_left_until_restart(s, held)
                                                  : tw_share_left(step, s.span)));
    case SCHEDULE_INVERSE_SQRT:
        return sqrt((float)(s.warmup ? s.warmup : 1) / (float)(s.warmup + held + 1));
    case SCHEDULE_WSD:
        if (step + s.period <= s.span)
            return 1;
        return tw_between(s.end_factor, tw_share_left(step + s.period - s.span, s.period));
    case SCHEDULE_ONE_CYCLE:
        return tw_one_cycle_factor(s, step);
    default:
        return 1;
    }
}

#endif
