/* What a rule is written against. The host derives the EACH_ lists from the rule's row. */
#pragma once

#include "common/tables.h"
#include "common/vector.cl"

#define DECLARE_OPTION(type, name, value) type name;
#define DECLARE_SLOT(name, role, is_copy) vec name;
#define DECLARE_SCALAR(name, slot) float name;

typedef struct {
    float lr;               /* after its schedule */
    float t;                /* this tensor's step, from 1 */
    float weight_decay;     /* if it is decoupled; the driver applies it */
    float tw_coupled_decay; /* if it is not: the gradient has it already */
    float rows, columns;    /* the tensor's first size, and the product of the others */
    float tw_matrix_rows, tw_matrix_columns; /* of each matrix in it */
    EACH_OPTION(DECLARE_OPTION)
} Options;

typedef struct {
    EACH_SLOT(DECLARE_SLOT)
    vec tw_preconditioned;       /* what a driver for matrices has worked out */
    vec tw_mean, tw_mean_square; /* the rotated driver's new moments */
    vec tw_dither;               /* random numbers for tw_approach */
} State;

typedef struct {
    EACH_SCALAR(DECLARE_SCALAR)
    char tw_unused; /* a struct cannot be empty */
} Scalars;

/* What rule_survey wants the norms of. */
typedef struct {
    vec first, second;
} Pair;

/* Whether the driver keeps state for these tensors, which it does for matrices only. */
#define HAS_SHAPED_STATE ((SHARED_ROLES & SHAPED_ROLES) != 0)

/* One step of a moving average. It takes 1 - beta, which fp32 holds far better than beta. */
INLINE vec blend(vec average, vec sample, float one_minus_beta)
{
    return fma(one_minus_beta, sample, fma(-one_minus_beta, average, average));
}

/* sum + share * x^2, which is finite even where x^2 is not. The share's power of two goes first,
 * so the result rounds as the plain product would. */
INLINE vec tw_add_share_of_square(vec sum, float share, vec x)
{
    const float power = as_float(as_uint(share) & 0x7F800000);
    const float mantissa = as_float((as_uint(share) & 0x007FFFFF) | 0x3F800000);
    return fma(mantissa, power * x * x, sum);
}

/* One step of a moving mean square. */
INLINE vec blend_square(vec average, vec x, float one_minus_beta)
{
    return tw_add_share_of_square(fma(-one_minus_beta, average, average), one_minus_beta, x);
}

/* 1 - beta^t */
INLINE float bias_correction(float log_beta, float t)
{
    return -expm1(t * log_beta);
}

INLINE vec root(vec v, float eps_root, float eps)
{
    return sqrt(v + eps_root) + eps;
}

/* a / b, where a denominator of 0 means no update. */
INLINE vec ratio(vec a, vec b)
{
    return b == 0 ? (vec)0 : a / b;
}

INLINE vec larger(vec a, vec b)
{
    return LARGER(a, b);
}

/* A variance from two moments in the state. Narrow state blurs their difference, which must not
 * pass for a variance near 0. So it is at least the share of the mean square that rounding hides.
 */
INLINE vec variance_from(vec mean_square, vec mean)
{
    return larger(mean_square - mean * mean, STATE_BLUR * mean_square);
}

INLINE vec magnitude(vec x)
{
    return as_vec(as_ivec(x) & MAGNITUDE);
}

/* Moves an average by `share` of its distance to `target`. A slow one rounds at random, since its
 * moves are often less than half the spacing of fp32. */
INLINE vec tw_approach(vec average, vec target, float share, vec dither)
{
    const vec move = share * (target - average), nearest = average + move;
    if (share >= 0x1p-8F)
        return share == 1 ? target : nearest;
    const vec lost = move - (nearest - average);
    const vec other = as_vec(as_ivec(nearest) + ((as_ivec(lost) ^ as_ivec(nearest)) >> 31 | 1));
    return dither * magnitude(other - nearest) < magnitude(lost) ? other : nearest;
}

/* -1, 0 or 1. */
INLINE vec sign_of(vec x)
{
    return x > 0 ? (vec)1 : x < 0 ? (vec)-1 : (vec)0;
}

/* rate * weights / update, or the plain rate where a norm of 0 leaves nothing to compare. */
INLINE float tw_trusted_rate(float rate, float weights, float update)
{
    return weights > 0 && update > 0 ? fmin(rate * weights / update, FLT_MAX) : rate;
}

/* This step's share of a mean in which each step weighs (the largest rate so far)^power. The total
 * weight is kept in units of the latest, which at a steady rate counts exactly. */
INLINE float tw_share_of_step(float *total, float *lr_max, float lr, float power)
{
    if (lr > *lr_max) {
        *total *= pow(*lr_max / lr, power);
        *lr_max = lr;
    }
    *total += 1;
    return 1 / *total;
}
