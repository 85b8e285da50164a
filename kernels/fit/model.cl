/* The host puts the model in this file's place: the user's OpenCL C, or the translation of a
 * formula. This sample is that of "a * exp(k * x)". */
#pragma once

#include "fit/functions.cl"

#define FIT_TERMS 9

/* Works out the terms that are the same at every point. */
INLINE void tw_prepare(tw_vec *t, const tw_vec *p)
{
    t[2] = p[0];
    t[3] = p[1];
}

/* Returns the model at one point, and sets `d` to its derivatives by the unknowns. But if
 * `call` is below FIT_CALLS, it only returns the result of that call of a function. `calls` has
 * the results of the earlier ones. */
INLINE tw_vec tw_evaluate(tw_vec *d, tw_vec *t, const tw_vec *x, const tw_vec *calls, int call)
{
    t[4] = x[0];
    t[5] = t[3] * t[4];
    if (call == 0)
        return tw_exp(t[5]);
    t[6] = calls[0];
    t[7] = t[2] * t[6];
    t[8] = t[7] * t[4];
    d[0] = t[6];
    d[1] = tw_nan_to_zero(t[8]);
    return t[7];
}

#define FIT_CALLS 1
