// The traits of the unknowns: their bounds, their scale, and their weights in an L1 penalty.
#pragma once

#include "solve/tile.cl"

// A trait is a vector if it has its bit in `varying`. Otherwise all unknowns have the value in
// `common`, and its buffer is not read.
#define TRAITS                                                                                     \
    real4 common, uint varying, global const vec *lower, global const vec *upper,                  \
        global const vec *scales, global const vec *l1_weights
#define THE_TRAITS common, varying, lower, upper, scales, l1_weights
#define VARIES(trait) ((varying >> trait & 1) != 0)
#define LOWER_AT(i) (VARIES(TW_LOWER) ? lower[i] : (vec)common.x)
#define UPPER_AT(i) (VARIES(TW_UPPER) ? upper[i] : (vec)common.y)
#define SCALE_AT(i) (VARIES(TW_SCALE) ? scales[i] : (vec)common.z)
#define SCALE_OF_ELEMENT(i) (VARIES(TW_SCALE) ? ((global const real *)scales)[i] : common.z)
// A penalty is always a vector, which is 0 in the padding.
#define L1_AT(i) (VARIES(TW_L1) ? l1_weights[i] : (vec)0)

// v times a power of the scale, from -2 to 2. The scale's square alone might overflow.
#define SCALED(v, scale, power)                                                                    \
    (power == 0    ? (v)                                                                           \
     : power == 1  ? (v) * (scale)                                                                 \
     : power == 2  ? (v) * (scale) * (scale)                                                       \
     : power == -1 ? (v) / (scale)                                                                 \
                   : (v) / (scale) / (scale))

typedef struct {
    vec low, high;
} bounds;

// Equal bounds cross by one ulp when both are rounded inwards to fp32.
bounds bounds_of(vec low, vec high)
{
    return (bounds){low > high ? high : low, high};
}

#define BOUNDS_AT(i) bounds_of(LOWER_AT(i), UPPER_AT(i))

vec project(vec x, bounds in)
{
    return x < in.low ? in.low : x > in.high ? in.high : x;
}

// `v`, without the elements for which a move along `heading` would leave the box.
vec unblocked(vec v, vec heading, vec x, bounds in)
{
    return ((x <= in.low) & (heading < 0)) | ((x >= in.high) & (heading > 0)) ? 0 : v;
}

// A point, with a box around it in which the function is smooth, and the gradient there.
typedef struct {
    vec x, g;
    bounds in;
} site;

// An L1 penalty is linear within an orthant, so the orthant becomes a part of the box, and a step
// that would change a sign ends at exactly 0 (Andrew and Gao, 2007). An unknown that is 0 gets the
// side that leads down. If neither does, it gets no room at all.
site site_of(vec x, vec g, bounds in, bool penalised, vec l1)
{
    if (!penalised)
        return (site){x, g, in};
    const vec side = x != 0 ? x : fabs(g) > l1 ? -g : 0;
    const bounds orthant = {((side < 0) | (l1 == 0) | (in.low > 0)) ? in.low : 0,
                            ((side > 0) | (l1 == 0) | (in.high < 0)) ? in.high : 0};
    return (site){x, side != 0 ? g + copysign(l1, side) : 0, orthant};
}

#define SITE_AT(i, point, gradient)                                                                \
    site_of(point[i], gradient[i], BOUNDS_AT(i), VARIES(TW_L1), L1_AT(i))

// The gradient, without the elements that press against the box.
vec free_gradient(site at)
{
    return unblocked(at.g, -at.g, at.x, at.in);
}
