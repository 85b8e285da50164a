// L-BFGS's passes over its history of pairs: a step s, and the change y of the gradient.
//
// The history is stored tile by tile, each with all its pairs side by side, so a work-group reads
// one stretch of memory and a long history splits between buffers at any tile. A launch covers the
// tiles of one buffer, from `first_tile`. The pairs in use are `pairs` slots of a ring.
#pragma once

#include "solve/box.cl"

typedef struct {
    uint first_tile, slots, oldest, pairs;
} ring;

// This work-item's first vector of s. Its y lies TILE further on.
ulong pair_offset(ring in, uint age)
{
    const ulong slot = (in.oldest + age) % in.slots;
    return (get_group_id(0) * (ulong)in.slots + slot) * 2 * TILE + get_local_id(0);
}

// The pair that is read after this one: the next in age, or the oldest of the next tile.
ulong next_offset(ring in, uint age)
{
    return age + 1 < in.pairs ? pair_offset(in, age + 1) : pair_offset(in, 0) + in.slots * 2 * TILE;
}

// A CPU's own prefetcher loses the thread when a loop jumps between s and y.
void fetch_pair(global const vec *pair)
{
    fetch(pair);
    fetch(pair + TILE);
}

// Unrolled, the loop leaves its arrays in a GPU's registers.
#if VECTORS <= 4
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED
#endif
#define INLINE static inline __attribute__((always_inline))
// clang-format off
#define FOR_EACH_OF_MINE(k, start, count)                                                          \
    UNROLLED                                                                                       \
    for (uint k = 0; k < VECTORS; k++)                                                             \
        if (start + k * GROUP_SIZE < count)
// clang-format on

// Reports a row for each pair: s and y times the new y and gradient.
INLINE void multiply_pairs(global real4 *partials, ulong count, global const vec *history, ring in,
                           const vec *new_y, const vec *new_g, local real4 *shared)
{
    const ulong tile = in.first_tile + get_group_id(0), start = tile * TILE + get_local_id(0);
    const ulong tiles = (count - 1) / TILE + 1;
    for (uint age = 0; age < in.pairs; age++) {
        global const vec *pair = history + pair_offset(in, age);
        global const vec *next = history + next_offset(in, age);
        vec sy = 0, yy = 0, sg = 0, yg = 0;
        FOR_EACH_OF_MINE(k, start, count)
        {
            fetch_pair(next + k * GROUP_SIZE);
            const vec s = pair[k * GROUP_SIZE], y = pair[TILE + k * GROUP_SIZE];
            sy += s * new_y[k];
            yy += y * new_y[k];
            sg += s * new_g[k];
            yg += y * new_g[k];
        }
        const real4 row = {sum_of(sy), sum_of(yy), sum_of(sg), sum_of(yg)};
        report(partials + age * tiles + tile, row, 4, shared, GROUP_SIZE);
    }
}

// Stores the newest pair, and reports the products of all with it and with the gradient.
// Unknowns that stayed on a bound are left out, so the pairs describe the free ones alone.
PASS void record_pair(global real4 *partials, ulong count, global vec *history, ring in,
                      global const vec *point, global const vec *old_point,
                      global const vec *gradient, global const vec *old_gradient, real per_s,
                      real per_y, BOX)
{
    local real4 shared[GROUP_SIZE];
    const ulong start = (in.first_tile + get_group_id(0)) * (ulong)TILE + get_local_id(0);
    global vec *newest = history + pair_offset(in, in.pairs - 1);
    vec new_y[VECTORS], new_g[VECTORS];
    FOR_EACH_OF_MINE(k, start, count)
    {
        const ulong i = start + k * GROUP_SIZE;
        const bounds box = BOUNDS_AT(i);
        const vec x = point[i], s = x - old_point[i], g = gradient[i];
        new_y[k] =
            (s == 0) & ((x <= box.low) | (x >= box.high)) ? 0 : (g - old_gradient[i]) * per_y;
        new_g[k] = unblocked(g, -g, x, box) * per_y;
        newest[k * GROUP_SIZE] = s * per_s;
        newest[TILE + k * GROUP_SIZE] = new_y[k];
    }
    multiply_pairs(partials, count, history, in, new_y, new_g, shared);
}

// The same rows for the pairs as they stand, with a gradient that none of them ends at.
PASS void review_pairs(global real4 *partials, ulong count, global const vec *history, ring in,
                       global const vec *point, global const vec *gradient, real per_g, BOX)
{
    local real4 shared[GROUP_SIZE];
    const ulong start = (in.first_tile + get_group_id(0)) * (ulong)TILE + get_local_id(0);
    global const vec *newest = history + pair_offset(in, in.pairs - 1);
    vec new_y[VECTORS], new_g[VECTORS];
    FOR_EACH_OF_MINE(k, start, count)
    {
        const ulong i = start + k * GROUP_SIZE;
        const vec g = gradient[i];
        new_y[k] = newest[TILE + k * GROUP_SIZE];
        new_g[k] = unblocked(g, -g, point[i], BOUNDS_AT(i)) * per_g;
    }
    multiply_pairs(partials, count, history, in, new_y, new_g, shared);
}

// Copies one pair, times its weights, into the history or out of it. It reports nothing.
PASS void copy_pair(global real4 *partials, ulong count, global vec *history, ring in, uint age,
                    uint inwards, global vec *s, global vec *y, real of_s, real of_y)
{
    const ulong start = (in.first_tile + get_group_id(0)) * (ulong)TILE + get_local_id(0);
    global vec *pair = history + pair_offset(in, age);
    FOR_EACH_OF_MINE(k, start, count)
    {
        const uint at = k * GROUP_SIZE;
        if (inwards) {
            pair[at] = s[start + at] * of_s;
            pair[TILE + at] = y[start + at] * of_y;
        } else {
            s[start + at] = pair[at] * of_s;
            y[start + at] = pair[TILE + at] * of_y;
        }
    }
}

// Sums the direction from the pairs and the gradient, and places the trial point a whole step on.
// `weights` holds two for each pair, and then the gradient's.
PASS void blend_pairs(global real4 *partials, ulong count, global const vec *history, ring in,
                      constant real *weights, global vec *direction, global vec *trial,
                      global const vec *point, global const vec *gradient, BOX)
{
    local real4 shared[GROUP_SIZE];
    const ulong tile = in.first_tile + get_group_id(0), start = tile * TILE + get_local_id(0);
    vec sum[VECTORS];
    for (uint k = 0; k < VECTORS; k++)
        sum[k] = 0;
    for (uint age = 0; age < in.pairs; age++) {
        global const vec *pair = history + pair_offset(in, age);
        global const vec *next = history + next_offset(in, age);
        const real of_s = weights[2 * age], of_y = weights[2 * age + 1];
        FOR_EACH_OF_MINE(k, start, count)
        {
            fetch_pair(next + k * GROUP_SIZE);
            sum[k] += of_s * pair[k * GROUP_SIZE] + of_y * pair[TILE + k * GROUP_SIZE];
        }
    }
    move total = {0, 0, 0, 0};
    FOR_EACH_OF_MINE(k, start, count)
    {
        const ulong i = start + k * GROUP_SIZE;
        const bounds box = BOUNDS_AT(i);
        const vec x = point[i], g = gradient[i];
        const vec d = unblocked(sum[k] + weights[2 * in.pairs] * g, -g, x, box);
        fetch(point + i + TILE);
        fetch(gradient + i + TILE);
        send(direction + i, d);
        send(trial + i, take_step(&total, x, g, d, 1, box));
    }
    report(partials + tile, row_of(total), 2, shared, GROUP_SIZE);
}
