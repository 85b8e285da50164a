/* Sums over a work-group, in a fixed order. */
#pragma once

#include "common/group.cl"
#include "common/tables.h"
#include "common/vector.cl"

/* Work-item 0 gets the sum. `scratch` has GROUP_SIZE entries. */
INLINE float4 tw_sum_group(float4 mine, local float4 *scratch)
{
#if GROUP_SIZE > 1
    REDUCE_GROUP(float4, mine, scratch, get_local_size(0), a + b);
#endif
    return mine;
}

/* Work-item 0 gets the sum of `count` partial sums, `stride` apart. Compensated, since a lone
 * work-item can have a million. */
INLINE float4 tw_sum_partials(global const float4 *partials, uint count, uint stride,
                              local float4 *scratch)
{
    float4 sum = 0, lost = 0;
    for (uint i = get_local_id(0); i < count; i += get_local_size(0)) {
        const float4 term = partials[i * stride] - lost, next = sum + term;
        lost = (next - sum) - term;
        sum = next;
    }
    return tw_sum_group(sum, scratch);
}

/* Squares leave fp32's range long before their norm does. So they are summed at three scales at
 * once, of which one always fits: x holds them magnified, y as they are, and z shrunk. */
#define SQUARES_SHIFT 84
#define SQUARES_SCALE 0x1p84F

typedef struct {
    vec magnified, plain, shrunk;
} tw_squares;

INLINE void tw_add_squares(tw_squares *sum, vec x)
{
    const vec magnified = x * SQUARES_SCALE, shrunk = x * (1 / SQUARES_SCALE);
    sum->magnified = fma(magnified, magnified, sum->magnified);
    sum->plain = fma(x, x, sum->plain);
    sum->shrunk = fma(shrunk, shrunk, sum->shrunk);
}

/* In the order of the elements, so that a norm rounds alike in every storage format. */
INLINE float tw_sum_elements(vec x)
{
#if PAIRED
    const tw_lanes_of_uint paired = {as_uvec(x)};
    tw_lanes_of_uint ordered;
    for (uint element = 0; element < WIDTH; element++)
        ordered.lane[element] = paired.lane[LANE_OF(element)];
    x = as_vec(ordered.whole);
#endif
    return tw_sum_lanes(x);
}

INLINE float4 tw_total_squares(tw_squares sum)
{
    return (float4)(tw_sum_elements(sum.magnified), tw_sum_elements(sum.plain),
                    tw_sum_elements(sum.shrunk), 0);
}

/* The norm is the result times 2^exponent. It is finite if every element was. */
INLINE float tw_norm_of(float4 squares, int *exponent)
{
    if (!isfinite(squares.y)) {
        *exponent = SQUARES_SHIFT;
        return sqrt(squares.z);
    }
    const bool tiny = squares.y < 0x1p-60F;
    *exponent = tiny ? -SQUARES_SHIFT : 0;
    return sqrt(tiny ? squares.x : squares.y);
}

/* The same as one number, which is infinite past fp32's range. */
INLINE float tw_unscaled_norm(float4 squares)
{
    int exponent;
    const float scaled = tw_norm_of(squares, &exponent);
    return ldexp(scaled, exponent);
}

INLINE float4 tw_load_norms(global const tw_norms *from)
{
    return (float4)(from->gradient, from->weights, from->update, 0);
}

INLINE void tw_store_norms(global tw_norms *to, float4 norms)
{
    to->gradient = norms.x;
    to->weights = norms.y;
    to->update = norms.z;
}
