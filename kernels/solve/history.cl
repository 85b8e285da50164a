// L-BFGS's passes over its history of pairs: a step s, and the change y of the gradient.
//
// The history is stored tile by tile, each with all its pairs side by side, so a work-group reads
// one stretch of memory and a long history splits between buffers at any tile. A launch covers the
// tiles of one buffer, from `first_tile`. The pairs in use are `pairs` slots of a ring.
// They are those of the scaled unknowns, and each vector is divided by a unit of its own.
#pragma once

#include "solve/box.cl"

typedef struct {
    uint first_tile, slots, oldest, pairs;
} ring;

uint slot_of(ring in, uint age)
{
    return in.oldest + age - (in.oldest + age < in.slots ? 0 : in.slots);
}

// This work-item's first vector of s. Its y lies TILE further on.
ulong pair_offset(ring in, ulong tile, uint age)
{
    return ((tile - in.first_tile) * in.slots + slot_of(in, age)) * 2 * TILE + get_local_id(0);
}

// The pair that is read after this one: the next in age, or the oldest of the next tile.
ulong next_offset(ring in, ulong tile, uint age)
{
    return age + 1 < in.pairs ? pair_offset(in, tile, age + 1) : pair_offset(in, tile + 1, 0);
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
// clang-format off
#define FOR_EACH_OF_MINE(k, start, count)                                                          \
    UNROLLED                                                                                       \
    for (uint k = 0; k < VECTORS; k++)                                                             \
        if (start + k * GROUP_SIZE < count)
// clang-format on

// Reports a row for each pair: s and y times the new y and gradient.
INLINE void multiply_pairs(global real4 *partials, ulong count, ulong tile,
                           global const vec *history, ring in, const vec *new_y, const vec *new_g,
                           local real4 *shared)
{
    const ulong start = tile * TILE + get_local_id(0);
    for (uint age = 0; age < in.pairs; age++) {
        global const vec *pair = history + pair_offset(in, tile, age);
        global const vec *next = history + next_offset(in, tile, age);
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
        report(partials + (TW_PAIR_ROW + age) * tiles_of(count) + tile, row, 4, shared, GROUP_SIZE);
    }
}

// Stores the newest pair, and reports the products of all with it and with the gradient.
// Unknowns that stayed on a bound are left out, so the pairs describe the free ones alone.
INLINE void record_tile(global real4 *partials, ulong count, ulong tile, global vec *history,
                        ring in, global const vec *point, global const vec *old_point,
                        global const vec *gradient, global const vec *old_gradient, real per_s,
                        real per_y, TRAITS, local real4 *shared)
{
    const ulong start = tile * TILE + get_local_id(0);
    global vec *newest = history + pair_offset(in, tile, in.pairs - 1);
    vec new_y[VECTORS], new_g[VECTORS];
    FOR_EACH_OF_MINE(k, start, count)
    {
        const ulong i = start + k * GROUP_SIZE;
        const site at = SITE_AT(i, point, gradient);
        const vec s = at.x - old_point[i], y = gradient[i] - old_gradient[i], scale = SCALE_AT(i);
        new_y[k] = (s == 0) & ((at.x <= at.in.low) | (at.x >= at.in.high)) ? 0 : y * scale * per_y;
        new_g[k] = free_gradient(at) * scale * per_y;
        newest[k * GROUP_SIZE] = s / scale * per_s;
        newest[TILE + k * GROUP_SIZE] = new_y[k];
    }
    multiply_pairs(partials, count, tile, history, in, new_y, new_g, shared);
}

PASS void record_pair(global real4 *partials, ulong count, global vec *history, ring in,
                      global const vec *point, global const vec *old_point,
                      global const vec *gradient, global const vec *old_gradient, real per_s,
                      real per_y, TRAITS)
{
    local real4 shared[GROUP_SIZE];
    record_tile(partials, count, in.first_tile + get_group_id(0), history, in, point, old_point,
                gradient, old_gradient, per_s, per_y, THE_TRAITS, shared);
}

// The same rows for the pairs as they stand, with a gradient that none of them ends at.
PASS void review_pairs(global real4 *partials, ulong count, global const vec *history, ring in,
                       global const vec *point, global const vec *gradient, real per_g, TRAITS)
{
    local real4 shared[GROUP_SIZE];
    const ulong tile = in.first_tile + get_group_id(0), start = tile * TILE + get_local_id(0);
    global const vec *newest = history + pair_offset(in, tile, in.pairs - 1);
    vec new_y[VECTORS], new_g[VECTORS];
    FOR_EACH_OF_MINE(k, start, count)
    {
        const ulong i = start + k * GROUP_SIZE;
        new_y[k] = newest[TILE + k * GROUP_SIZE];
        new_g[k] = free_gradient(SITE_AT(i, point, gradient)) * SCALE_AT(i) * per_g;
    }
    multiply_pairs(partials, count, tile, history, in, new_y, new_g, shared);
}

// Copies `pairs` pairs from the age `first` on, into the history or out of it, where they are rows
// of `s` and `y`. `factors` multiplies them, with two for each pair. It reports nothing.
PASS void copy_pairs(global real4 *partials, ulong count, global vec *history, ring in, uint first,
                     uint pairs, uint inwards, global vec *s, global vec *y,
                     global const real *factors, TRAITS)
{
    const ulong tile = in.first_tile + get_group_id(0), start = tile * TILE + get_local_id(0);
    for (uint row = 0; row < pairs; row++) {
        global vec *pair = history + pair_offset(in, tile, first + row);
        const real of_s = factors[2 * row], of_y = factors[2 * row + 1];
        FOR_VECTORS_OF_TILE (i, tile, count) {
            const ulong inside = i - start, outside = row * count + i;
            const vec scale = SCALE_AT(i);
            if (inwards) {
                pair[inside] = s[outside] / scale * of_s;
                pair[TILE + inside] = y[outside] * scale * of_y;
            } else {
                s[outside] = pair[inside] * of_s * scale;
                y[outside] = pair[TILE + inside] * of_y / scale;
            }
        }
    }
}

#define FOR_MY_AGES(age, begin, end)                                                               \
    for (uint age = begin + get_local_id(0); age < end; age += GROUP_SIZE)

// What is kept of a pair from one iteration to the next.
typedef struct {
    real sy[TW_MAX_HISTORY]; // by slot: its s with the y of each pair that is no older
    real yy[TW_MAX_HISTORY];
    real exponent; // log2 of the unit of s over the unit of y
} pair_products;

// The two-loop recursion, on inner products alone, in one work-group. It gives minus the direction
// as `weights`: two for each pair, and then the gradient's. Their unit is the gradient's, times two
// to the power of `exponent`, which is the newest pair's.
//
// `rows` holds the reports of multiply_pairs, each in `parts` pieces.
INLINE void weigh(global real *weights, global pair_products *by_slot, global const real4 *rows,
                  uint parts, ring in, int exponent, local real (*sums)[TW_MAX_HISTORY])
{
    // The first loop builds q = g - sum(alpha y), and the second r = gamma q + sum(of_s s).
    local real *sq = sums[0], *yq = sums[1], *yr = sums[2];
    const uint newest = slot_of(in, in.pairs - 1);
    FOR_MY_AGES (age, 0, in.pairs) {
        real4 row = 0;
        for (uint part = 0; part < parts; part++)
            row += rows[(TW_PAIR_ROW + age) * parts + part];
        const uint slot = slot_of(in, age);
        by_slot[slot].sy[newest] = row.x;
        by_slot[slot].yy[newest] = by_slot[newest].yy[slot] = row.y;
        if (slot == newest)
            by_slot[slot].exponent = exponent;
        sq[age] = row.z;
        yq[age] = row.w;
        yr[age] = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    for (uint done = 0; done < in.pairs; done++) {
        const uint i = in.pairs - 1 - done, slot = slot_of(in, i);
        const real alpha = sq[i] / by_slot[slot].sy[slot];
        FOR_MY_AGES (age, 0, in.pairs) {
            global const pair_products *other = &by_slot[slot_of(in, age)];
            yq[age] -= alpha * other->yy[slot];
            if (age < i)
                sq[age] -= alpha * other->sy[slot];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    const real gamma = by_slot[newest].sy[newest] / by_slot[newest].yy[newest];
    for (uint i = 0; i < in.pairs; i++) {
        global const pair_products *pair = &by_slot[slot_of(in, i)];
        const real sy = pair->sy[slot_of(in, i)], alpha = sq[i] / sy;
        const real of_s =
            ldexp(alpha, (int)pair->exponent - exponent) - (gamma * yq[i] + yr[i]) / sy;
        FOR_MY_AGES (age, i + 1, in.pairs)
            yr[age] += of_s * pair->sy[slot_of(in, age)];
        if (get_local_id(0) == 0) {
            weights[2 * i] = of_s;
            weights[2 * i + 1] = -gamma * alpha;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (get_local_id(0) == 0)
        weights[2 * in.pairs] = gamma;
}

PASS void weigh_pairs(global real *weights, global pair_products *by_slot, global const real4 *rows,
                      uint parts, ring in, int exponent)
{
    local real sums[3][TW_MAX_HISTORY];
    weigh(weights, by_slot, rows, parts, in, exponent, sums);
}

// Sums the direction from the pairs and the gradient, and places the trial point a whole step on.
// `per_g` is the one that led to `weights`, and `length` multiplies the result. `streams` says
// that the results would not stay in a cache anyway.
INLINE void blend_tile(global real4 *partials, ulong count, ulong tile, global const vec *history,
                       ring in, local const real *weights, global vec *direction, global vec *trial,
                       global const vec *point, global const vec *gradient, real per_g, real length,
                       TRAITS, local real4 *shared, bool streams)
{
    const ulong start = tile * TILE + get_local_id(0);
    vec sum[VECTORS];
    for (uint k = 0; k < VECTORS; k++)
        sum[k] = 0;
    for (uint age = 0; age < in.pairs; age++) {
        global const vec *pair = history + pair_offset(in, tile, age);
        global const vec *next = history + next_offset(in, tile, age);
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
        const site at = SITE_AT(i, point, gradient);
        const vec scale = SCALE_AT(i), r = sum[k] + weights[2 * in.pairs] * (at.g * scale * per_g);
        const vec d =
            at.in.low == at.in.high ? 0 : unblocked(r * -length * scale, -at.g, at.x, at.in);
        fetch(point + i + TILE);
        fetch(gradient + i + TILE);
        const vec next = take_step(&total, at, d, 1);
        if (streams) {
            send(direction + i, d);
            send(trial + i, next);
        } else {
            direction[i] = d;
            trial[i] = next;
        }
    }
    report(partials + tile, row_of(total), 2, shared, GROUP_SIZE);
}

// A macro, since the weights are constant in one kernel and global in the other.
#define STAGE_WEIGHTS(staged, weights, in)                                                         \
    do {                                                                                           \
        for (uint i = get_local_id(0); i <= 2 * in.pairs / WIDTH; i += GROUP_SIZE)                 \
            staged[i] = (weights)[i];                                                              \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
    } while (0)

PASS void blend_pairs(global real4 *partials, ulong count, global const vec *history, ring in,
                      constant vec *weights, global vec *direction, global vec *trial,
                      global const vec *point, global const vec *gradient, real per_g, real length,
                      TRAITS)
{
    local real4 shared[GROUP_SIZE];
    local vec staged[2 * TW_MAX_HISTORY / WIDTH + 1];
    STAGE_WEIGHTS(staged, weights, in);
    blend_tile(partials, count, in.first_tile + get_group_id(0), history, in,
               (local const real *)staged, direction, trial, point, gradient, per_g, length,
               THE_TRAITS, shared, true);
}

// A whole iteration of a small problem, in one work-group: measure, record_pair, weigh_pairs and
// blend_pairs. A group of several work-items takes only one tile.
PASS void look_ahead(global real4 *partials, ulong count, global vec *history, ring in,
                     global const vec *point, global const vec *old_point,
                     global const vec *gradient, global const vec *old_gradient,
                     global const vec *old_direction, real per_s, real per_y, global real *weights,
                     global pair_products *by_slot, int exponent, global vec *direction,
                     global vec *trial, real length, TRAITS)
{
    local real4 shared[GROUP_SIZE];
    local real sums[3][TW_MAX_HISTORY];
    local vec staged[2 * TW_MAX_HISTORY / WIDTH + 1];
    const uint tiles = GROUP_SIZE == 1 ? tiles_of(count) : 1;
    for (uint tile = 0; tile < tiles; tile++) {
        measure_tile(partials, count, tile, point, gradient, old_direction, 1, THE_TRAITS, shared);
        record_tile(partials, count, tile, history, in, point, old_point, gradient, old_gradient,
                    per_s, per_y, THE_TRAITS, shared);
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
    weigh(weights, by_slot, partials, tiles, in, exponent, sums);
    barrier(CLK_GLOBAL_MEM_FENCE);
    STAGE_WEIGHTS(staged, (global const vec *)weights, in);
    for (uint tile = 0; tile < tiles; tile++)
        blend_tile(partials, count, tile, history, in, (local const real *)staged, direction, trial,
                   point, gradient, per_y, length, THE_TRAITS, shared, false);
}
