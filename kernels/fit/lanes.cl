/* A work-item runs FIT_LANES fits side by side, one in each lane of its vectors. With one lane the
 * vectors are scalars, and comparisons, && and ?: mean the same for both. */
#pragma once

#include "common/inline.cl"
#include "fit/config.h"

#if FIT_FP64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define FIT_REAL double
#define FIT_INTEGER long
#define FIT_EPSILON DBL_EPSILON
#else
#define FIT_REAL float
#define FIT_INTEGER int
#define FIT_EPSILON FLT_EPSILON
#endif

#define FIT_PASTE(a, b) a##b
#define FIT_JOIN(a, b) FIT_PASTE(a, b)

typedef FIT_REAL real;

#if FIT_LANES == 1
typedef real tw_vec;
typedef int tw_mask;
#define tw_any(mask) (mask)
#else
typedef FIT_JOIN(FIT_REAL, FIT_LANES) tw_vec;
typedef FIT_JOIN(FIT_INTEGER, FIT_LANES) tw_mask;
#define tw_any(mask) any(mask)
#endif

typedef union {
    tw_vec whole;
    real lane[FIT_LANES];
} tw_lanes;

/* Unrolling keeps a small model's matrices in registers, but takes long to compile. Past 5
 * unknowns, a CPU gains only in the sums over the points. */
#if FIT_UNKNOWNS <= 8
#define FIT_UNROLL_SUMS _Pragma("unroll")
#else
#define FIT_UNROLL_SUMS
#endif
#if FIT_UNKNOWNS <= 5 || FIT_LANES == 1
#define FIT_UNROLL FIT_UNROLL_SUMS
#else
#define FIT_UNROLL
#endif

#define FOR_EACH_LANE(lane) for (int lane = 0; lane < FIT_LANES; lane++)
#define FOR_INDICES(k, count) FIT_UNROLL for (int k = 0; k < (count); k++)
/* NVIDIA's older compiler unrolls an inner loop only if its bounds are constant. */
#if FIT_UNKNOWNS <= 8 && FIT_LANES == 1
#define FOR_UNKNOWNS(k, begin, end)                                                                \
    FOR_INDICES (k, FIT_UNKNOWNS)                                                                  \
        if (k >= (begin) && k < (end))
#else
#define FOR_UNKNOWNS(k, begin, end) FIT_UNROLL for (int k = (begin); k < (end); k++)
#endif

/* PoCL's isfinite is a call. */
INLINE tw_mask tw_is_finite(tw_vec x)
{
    return x * 0 == 0;
}

/* Element `column` of each lane's row. */
INLINE tw_vec tw_gather(global const real *rows, const uint *fits, uint stride, uint column)
{
    tw_lanes values;
    FOR_EACH_LANE (lane)
        values.lane[lane] = rows[(size_t)fits[lane] * stride + column];
    return values.whole;
}

INLINE void tw_scatter(global real *rows, const uint *fits, uint stride, uint column, tw_vec value)
{
    const tw_lanes values = {value};
    FOR_EACH_LANE (lane)
        rows[(size_t)fits[lane] * stride + column] = values.lane[lane];
}
