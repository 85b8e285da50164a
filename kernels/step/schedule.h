/* Learning-rate schedules. This file is C and OpenCL C at once: the device follows the schedule,
 * since it decides which steps count, and the host reports it. */
#ifndef TW_SCHEDULE_H
#define TW_SCHEDULE_H

#ifndef __OPENCL_VERSION__
#include <tgmath.h>

#include "common/tables.h"
#endif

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

typedef struct {
    uint64_t warmup;
    uint64_t span;   /* the steps after warm-up */
    uint64_t period; /* of a stair, of the first cosine, or of the final decay */
    uint32_t kind;
    uint32_t period_growth;
    float log_gamma;
    float start_factor, end_factor;
    float peak; /* the step at which one-cycle turns */
} Schedule;

/* Falls from 1 to 0 over `span` steps. Counting what is left keeps small rates accurate. */
static inline float share_left(uint64_t step, uint64_t span)
{
    if (span == 0)
        return 1;
    return step < span ? (float)(span - step) / (float)span : 0;
}

/* (1 - cos(pi x)) / 2, without its cancellation near 0. */
static inline float half_cosine(float x)
{
    const float sine = sin(1.57079633F * x);
    return sine * sine;
}

static inline float between(float low, float share)
{
    return low + (1 - low) * share;
}

static inline float cosine_factor(Schedule s, uint64_t step)
{
    uint64_t period = s.period ? s.period : s.span;
    if (s.period && s.period_growth == 1)
        step %= period;
    for (; s.period && step >= period; period *= s.period_growth)
        step -= period;
    return between(s.end_factor, half_cosine(share_left(step, period)));
}

static inline float one_cycle_factor(Schedule s, uint64_t step)
{
    const float now = (float)step, last = (float)s.span - 1;
    if (now < s.peak)
        return between(s.start_factor, half_cosine(now / s.peak));
    if (last <= s.peak)
        return 1;
    return between(s.end_factor, now < last ? half_cosine((last - now) / (last - s.peak)) : 0);
}

/* The share of its rate that a group gets after `taken` steps. */
static inline float schedule_factor(Schedule s, uint64_t taken)
{
    if (taken < s.warmup)
        return (float)(taken + 1) / (float)s.warmup;
    const uint64_t step = taken - s.warmup;
    switch (s.kind) {
    case SCHEDULE_STEP:
    case SCHEDULE_EXPONENTIAL: {
        const uint64_t stairs = (s.span && step > s.span ? s.span : step) / s.period;
        return exp(s.log_gamma * (float)stairs);
    }
    case SCHEDULE_LINEAR:
        return between(s.end_factor, share_left(step, s.span));
    case SCHEDULE_COSINE:
        return cosine_factor(s, step);
    case SCHEDULE_INVERSE_SQRT:
        return sqrt((float)(s.warmup ? s.warmup : 1) / (float)(taken + 1));
    case SCHEDULE_WSD:
        if (step + s.period <= s.span)
            return 1;
        return between(s.end_factor, share_left(step + s.period - s.span, s.period));
    case SCHEDULE_ONE_CYCLE:
        return one_cycle_factor(s, step);
    default:
        return 1;
    }
}

#endif
