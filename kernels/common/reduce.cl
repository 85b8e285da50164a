/* Sums over a work-group, in a fixed order. */

/* Work-item 0 gets the sum. `scratch` has GROUP_SIZE entries. */
INLINE float4 sum_group(float4 mine, local float4 *scratch)
{
#if GROUP_SIZE == 1
    return mine;
#else
    const uint item = get_local_id(0);
    scratch[item] = mine;
    for (uint others = get_local_size(0) / 2; others > 0; others /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < others)
            scratch[item] += scratch[item + others];
    }
    return scratch[item];
#endif
}

/* Work-item 0 gets the sum of `count` partial sums. Compensated, since there can be a million. */
INLINE float4 sum_partials(global const float4 *partials, uint count, local float4 *scratch)
{
    float4 sum = 0, lost = 0;
    for (uint i = get_local_id(0); i < count; i += get_local_size(0)) {
        const float4 term = partials[i] - lost, next = sum + term;
        lost = (next - sum) - term;
        sum = next;
    }
    return sum_group(sum, scratch);
}

/* Squares leave fp32's range long before their norm does. So they are summed at three scales at
 * once, of which one always fits: x holds them magnified, y as they are, and z shrunk. */
#define SQUARES_SHIFT 84
#define SQUARES_SCALE 0x1p84F

typedef struct {
    vec magnified, plain, shrunk;
} Squares;

INLINE void add_squares(Squares *sum, vec x)
{
    const vec magnified = x * SQUARES_SCALE, shrunk = x * (1 / SQUARES_SCALE);
    sum->magnified = fma(magnified, magnified, sum->magnified);
    sum->plain = fma(x, x, sum->plain);
    sum->shrunk = fma(shrunk, shrunk, sum->shrunk);
}

/* In the order of the elements, so that a norm rounds alike in every storage format. */
INLINE float sum_elements(vec x)
{
#if PAIRED
    const lanes_of_uint paired = {as_uvec(x)};
    lanes_of_uint ordered;
    for (uint element = 0; element < WIDTH; element++)
        ordered.lane[element] = paired.lane[LANE_OF(element)];
    x = as_vec(ordered.whole);
#endif
    return sum_lanes(x);
}

INLINE float4 total_squares(Squares sum)
{
    return (float4)(sum_elements(sum.magnified), sum_elements(sum.plain), sum_elements(sum.shrunk),
                    0);
}

/* The norm is the result times 2^exponent. It is finite if every element was. */
INLINE float norm_of(float4 squares, int *exponent)
{
    if (!isfinite(squares.y)) {
        *exponent = SQUARES_SHIFT;
        return sqrt(squares.z);
    }
    const bool tiny = squares.y < 0x1p-60F;
    *exponent = tiny ? -SQUARES_SHIFT : 0;
    return sqrt(tiny ? squares.x : squares.y);
}
