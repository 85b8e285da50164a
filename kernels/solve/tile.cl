// What the solvers' passes share. The host defines FP64, WIDTH, GROUP_SIZE and VECTORS.
//
// A work-group covers one tile of VECTORS * GROUP_SIZE vectors. Buffers are padded to whole
// vectors, and gradients and directions are 0 in the padding, so no pass has a ragged end.
#pragma once

#include "common/group.cl"
#include "config.h"
#include "solve/layout.h"

#pragma OPENCL FP_CONTRACT OFF

#if FP64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define REAL double
#define BITS ulong
#define MANTISSA_BITS 52
#define EPSILON DBL_EPSILON
#define SMALLEST DBL_MIN
#else
#define REAL float
#define BITS uint
#define MANTISSA_BITS 23
#define EPSILON FLT_EPSILON
#define SMALLEST FLT_MIN
#endif

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define VECTOR_OF(type, width) PASTE(type, width)
typedef REAL real;
typedef VECTOR_OF(REAL, 4) real4;
typedef VECTOR_OF(REAL, WIDTH) vec;

#define TILE (VECTORS * GROUP_SIZE)
#define PASS kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))

#define INLINE static inline __attribute__((always_inline))

#define FOR_VECTORS_OF_TILE(i, tile, count)                                                        \
    for (ulong i = (tile) * (ulong)TILE + get_local_id(0),                                         \
               i##_end = min(count, ((tile) + 1) * (ulong)TILE);                                   \
         i < i##_end; i += GROUP_SIZE)
#define FOR_EACH_VECTOR(i, count) FOR_VECTORS_OF_TILE (i, get_group_id(0), count)

ulong tiles_of(ulong count)
{
    return (count - 1) / TILE + 1;
}

// Hints for a CPU, where reading memory is the limit. fetch asks early for a vector, which need not
// exist. send stores one without first reading the line that it replaces.
#if GROUP_SIZE == 1 && (defined __x86_64__ || defined __aarch64__)
#define fetch(at) __builtin_prefetch(at)
#define send(to, value) __builtin_nontemporal_store(value, to)
#else
#define fetch(at)
#define send(to, value) (*(to) = (value))
#endif

// Unlike fmax it keeps a NaN, so that a norm also tells whether a vector is finite.
#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))

typedef union {
    vec whole;
    real at[WIDTH];
} lanes;

vec peak(vec largest, vec v)
{
    const vec size = fabs(v);
    return LARGER(largest, size);
}

// log2 of a positive number, rounded down.
vec exponent_of(vec v)
{
    typedef VECTOR_OF(BITS, WIDTH) bits;
    const bits field = JOIN(as_, VECTOR_OF(BITS, WIDTH))(v) >> MANTISSA_BITS;
    return JOIN(convert_, VECTOR_OF(REAL, WIDTH))(field) - (FP64 ? 1023 : 127);
}

real sum_of(vec v)
{
    const lanes split = {v};
    real sum = 0;
    for (int i = 0; i < WIDTH; i++)
        sum += split.at[i];
    return sum;
}

real max_of(vec v)
{
    const lanes split = {v};
    real largest = 0;
    for (int i = 0; i < WIDTH; i++)
        largest = LARGER(largest, split.at[i]);
    return largest;
}

// A pass reports rows of four numbers: the first `sums` of them add up, and the rest are maxima.
real4 merge(real4 a, real4 b, int sums)
{
    return (real4)(0, 1, 2, 3) < (real)sums ? a + b : LARGER(a, b);
}

// Merges a row over `size` work-items, in a fixed order.
void report(global real4 *out, real4 row, int sums, local real4 *shared, const uint size)
{
    if (size > 1) {
        REDUCE_GROUP(real4, row, shared, size, merge(a, b, sums));
        barrier(CLK_LOCAL_MEM_FENCE); // the next row uses the same memory
    }
    if (get_local_id(0) == 0)
        *out = row;
}

// `partials` has each row's `tiles` reports side by side. A work-group merges `span` of them, and
// the host merges the groups' few results, which it has to wait for anyway.
kernel void finish(global real4 *totals, global const real4 *partials, uint tiles, uint span,
                   uint first_row, int sums)
{
    local real4 shared[FINISH_GROUP_SIZE];
    const uint spans = (tiles - 1) / span + 1, group = first_row * spans + get_group_id(0);
    const uint first = group % spans * span, end = min(first + span, tiles);
    global const real4 *row = partials + group / spans * (ulong)tiles;
    real4 total = 0;
    for (uint tile = first + get_local_id(0); tile < end; tile += get_local_size(0))
        total = merge(total, row[tile], sums);
    report(totals + group, total, sums, shared, get_local_size(0));
}
