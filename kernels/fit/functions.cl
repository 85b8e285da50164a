/* The functions that a formula's translation calls, besides OpenCL's own. */
#pragma once

#include "fit/lanes.cl"

INLINE tw_vec tw_nan_to_zero(tw_vec u)
{
    return u == u ? u : 0;
}

INLINE tw_vec tw_step(tw_vec u)
{
    return u >= 0 ? (tw_vec)1 : u < 0 ? (tw_vec)0 : u;
}

/* Unlike fmin and fmax, these pass a NaN on. */
INLINE tw_vec tw_min(tw_vec u, tw_vec v)
{
    return u < v || u != u ? u : v;
}

INLINE tw_vec tw_max(tw_vec u, tw_vec v)
{
    return u > v || u != u ? u : v;
}

#if FIT_LANES == 1

#define tw_exp exp
#define tw_log log
#define tw_pow pow

#else

/* A CPU's own versions of these three are calls, around which every sum leaves its register. */

#if FIT_FP64
#define FIT_MANTISSA 52
#define FIT_BIAS 1023
#define FIT_LN2 M_LN2
/* Chebyshev's approximation of 2 (e^r - 1 - r) / r^2 for |r| < ln 2 / 2. */
#define FIT_EXP_SERIES                                                                             \
    1.0000000000000002, 0.33333333333333335, 8.3333333333247641e-2, 1.6666666666660076e-2,         \
        2.7777777834734161e-3, 3.9682539726343112e-4, 4.960304211573641e-5, 5.5114536553811392e-6, \
        5.5240403182063098e-7, 5.0200945011389992e-8
#else
#define FIT_MANTISSA 23
#define FIT_BIAS 127
#define FIT_LN2 M_LN2_F
#define FIT_EXP_SERIES 1, 0.333331533F, 8.33331084e-2F, 1.67264658e-2F, 2.78525017e-3F
#endif
/* Adding this rounds a number to an integer, which is then in the low bits of the sum. */
#define FIT_ROUNDER (1.5F / FIT_EPSILON)
#define tw_bits FIT_JOIN(as_, FIT_JOIN(FIT_INTEGER, FIT_LANES))
#define tw_from_bits FIT_JOIN(as_, FIT_JOIN(FIT_REAL, FIT_LANES))

/* The sum of terms[i] x^i by Estrin's scheme. Horner's would be one long chain, and a core would
 * spend most of an iteration waiting for it. */
INLINE tw_vec tw_polynomial(tw_vec *terms, int count, tw_vec x)
{
#pragma unroll
    for (int level = 0; level < 4; level++, x *= x)
#pragma unroll
        for (int i = 0; i < 8; i++)
            if ((2 * i + 1) << level < count)
                terms[2 * i << level] += terms[(2 * i + 1) << level] * x;
    return terms[0];
}

/* 2^(k - 1) 2 e^r for u = k ln 2 + r. Its error is about that of rounding u. */
INLINE tw_vec tw_exp(tw_vec u)
{
    const tw_vec lowest = (1 - FIT_BIAS) * FIT_LN2, highest = (FIT_BIAS + 1.25F) * FIT_LN2;
    u = lowest > u ? lowest : u;
    u = highest < u ? highest : u;
    const tw_vec rounded = u * (1 / FIT_LN2) + (FIT_ROUNDER + FIT_BIAS - 1);
    const tw_vec r = u - (rounded - (FIT_ROUNDER + FIT_BIAS - 1)) * FIT_LN2;
    tw_vec terms[] = {2, 2, FIT_EXP_SERIES};
    const tw_vec series = tw_polynomial(terms, sizeof terms / sizeof *terms, r);
    return series * tw_from_bits(tw_bits(rounded) << FIT_MANTISSA);
}

/* k ln 2 + 2 atanh((m - 1) / (m + 1)) for u = 2^k m, with m within a factor of sqrt 2 from 1. */
INLINE tw_vec tw_log(tw_vec u)
{
    const tw_mask power = (tw_bits(u) - tw_bits((tw_vec)M_SQRT1_2_F)) >> FIT_MANTISSA;
    const tw_vec k = tw_from_bits(tw_bits((tw_vec)FIT_ROUNDER) + power) - FIT_ROUNDER;
    const tw_vec m = tw_from_bits(tw_bits(u) - (power << FIT_MANTISSA));
    const tw_vec s = (m - 1) / (m + 1);
    tw_vec terms[FIT_FP64 ? 11 : 5];
    const int count = sizeof terms / sizeof *terms;
#pragma unroll
    for (int i = 0; i < count; i++)
        terms[i] = (real)2 / (2 * i + 1);
    const tw_vec value = tw_polynomial(terms, count, s * s) * s + k * FIT_LN2;
    return u > 0 ? u < INFINITY ? value : u : u == 0 ? (tw_vec)-INFINITY : NAN;
}

/* Its error is that of rounding the exponent. */
INLINE tw_vec tw_pow(tw_vec u, tw_vec v)
{
    const tw_vec sign = rint(v) != v ? (tw_vec)NAN : rint(v / 2) == v / 2 ? (tw_vec)1 : -1;
    const tw_vec size = tw_exp(v * tw_log(u < 0 ? -u : u));
    return v == 0 ? 1 : u < 0 ? sign * size : size;
}

#endif
