/* Matrix products on a GPU. A work-group of ITEMS by ITEMS stages slabs of a and b in local memory,
 * and each work-item keeps 8 by 8 sums in registers. Those are four squares of 4 by 4, half a tile
 * apart, so that neighbouring work-items read neighbouring vectors.
 *
 * The next slab is loaded into registers before the current one is multiplied, which hides the
 * memory's latency. It then goes to a second place in local memory, so a slab needs one barrier. */
#pragma once

#include "product/tile.cl"

#pragma OPENCL FP_CONTRACT ON

#define TILE_SIDE (ITEMS * GPU_ITEM_SIDE)
#define TILE_ROWS TILE_SIDE
#define TILE_COLUMNS TILE_SIDE
#define SLAB_DEPTH 8
#define SLAB_VECTORS (TILE_SIDE / 4 + 1) /* the spare one spreads a column over the banks */
#define QUADS (SLAB_DEPTH * TILE_SIDE / 4 / (ITEMS * ITEMS)) /* of a slab, for each work-item */

typedef float4 Slab[SLAB_DEPTH][SLAB_VECTORS];

/* Only the first `lanes` are touched, of which there is at least one. The others read as 0. */
INLINE float4 load_floats(global const float *at, uint lanes)
{
    return (float4)(at[0], lanes > 1 ? at[1] : 0, lanes > 2 ? at[2] : 0, lanes > 3 ? at[3] : 0);
}

INLINE void store_floats(global float *at, uint lanes, float4 x)
{
    at[0] = x.s0;
    if (lanes > 1)
        at[1] = x.s1;
    if (lanes > 2)
        at[2] = x.s2;
    if (lanes > 3)
        at[3] = x.s3;
}

/* The tile's rows of a, or its columns of b. Element (i, k) goes to slab[k][i]. */
typedef struct {
    global const float *buffer;
    uint start, i_step, k_step; /* one of the steps is 1 */
    uint length, depth;
} Operand;

/* Four elements that are neighbours in memory, from (i, k) of a slab on. */
typedef struct {
    uint i, k;
} Quad;

/* Neighbouring work-items take neighbouring quads. */
INLINE Quad nth_quad(Operand from, uint n)
{
    const uint index = n * ITEMS * ITEMS + get_local_id(0);
    if (from.k_step == 1)
        return (Quad){index / (SLAB_DEPTH / 4), index % (SLAB_DEPTH / 4) * 4};
    return (Quad){index % (TILE_SIDE / 4) * 4, index / (TILE_SIDE / 4)};
}

/* From the slab that begins at depth `first`. What lies outside the matrix is 0. */
INLINE float4 load_quad(Operand from, Quad quad, uint first)
{
    const uint k = first + quad.k;
    if (quad.i >= from.length || k >= from.depth)
        return 0;
    const uint count = from.k_step == 1 ? from.depth - k : from.length - quad.i;
    const uint offset = from.start + quad.i * from.i_step + k * from.k_step;
    global const float *at = from.buffer + offset;
    if (count >= 4 && offset % 4 == 0)
        return *(global const float4 *)at;
    return load_floats(at, count);
}

INLINE void load_slab(float4 quads[QUADS], Operand from, uint first)
{
#pragma unroll
    for (uint n = 0; n < QUADS; n++)
        quads[n] = load_quad(from, nth_quad(from, n), first);
}

INLINE void store_slab(local Slab slab, Operand from, const float4 quads[QUADS])
{
#pragma unroll
    for (uint n = 0; n < QUADS; n++) {
        const Quad quad = nth_quad(from, n);
        local float *to = (local float *)slab + quad.k * 4 * SLAB_VECTORS + quad.i;
        if (from.k_step == 1) {
            to[0] = quads[n].s0;
            to[4 * SLAB_VECTORS] = quads[n].s1;
            to[8 * SLAB_VECTORS] = quads[n].s2;
            to[12 * SLAB_VECTORS] = quads[n].s3;
        } else {
            *(local float4 *)to = quads[n];
        }
    }
}

/* Rows with names, since Intel's compiler may leave an array in memory. */
typedef struct {
    float4 row0, row1, row2, row3;
} Square;

INLINE void add_outer_product(Square *sum, float4 column, float4 row)
{
    sum->row0 += column.s0 * row;
    sum->row1 += column.s1 * row;
    sum->row2 += column.s2 * row;
    sum->row3 += column.s3 * row;
}

INLINE void store_element(global float *out, const Product *p, global const float *c, uint row,
                          uint column, float sum)
{
    if (row >= p->batch.rows || column >= p->batch.columns || (p->symmetric && row > column))
        return;
    const uint at = row * p->out.row_step + column;
    float x = p->alpha * sum;
    if (p->beta != 0)
        x += p->beta * c[at];
    if (row == column)
        x += p->gamma;
    out[at] = x;
    if (p->symmetric)
        out[column * p->out.row_step + row] = x;
}

INLINE void store_row(global float *out, const Product *p, global const float *c, uint row,
                      uint column, float4 sums)
{
    store_element(out, p, c, row, column, sums.s0);
    store_element(out, p, c, row, column + 1, sums.s1);
    store_element(out, p, c, row, column + 2, sums.s2);
    store_element(out, p, c, row, column + 3, sums.s3);
}

INLINE void store_square(global float *out, const Product *p, global const float *c, uint row,
                         uint column, const Square *sums)
{
    store_row(out, p, c, row, column, sums->row0);
    store_row(out, p, c, row + 1, column, sums->row1);
    store_row(out, p, c, row + 2, column, sums->row2);
    store_row(out, p, c, row + 3, column, sums->row3);
}

typedef struct {
    Slab a[2], b[2];
} TileMemory;

INLINE void multiply_tile(const Product *p, Tile tile, global const float *a, global const float *b,
                          global const float *c, global float *out, local TileMemory *memory)
{
    const uint rows = p->batch.rows - tile.row, columns = p->batch.columns - tile.column;
    const uint a_start = tw_start_of_matrix(p->batch, p->a, tile.matrix) + tile.row * p->a.row_step;
    const uint b_start =
        tw_start_of_matrix(p->batch, p->b, tile.matrix) + tile.column * p->b.column_step;
    const Operand from_a = {a, a_start, p->a.row_step, p->a.column_step, rows, p->depth};
    const Operand from_b = {b, b_start, p->b.column_step, p->b.row_step, columns, p->depth};
    c += tw_start_of_matrix(p->batch, p->c, tile.matrix);
    out += tw_start_of_matrix(p->batch, p->out, tile.matrix);

    const uint y = get_local_id(0) / ITEMS, x = get_local_id(0) % ITEMS;
    const bool has_work = 4 * y < rows && 4 * x < columns;
    Square upper_left = {(float4)0}, upper_right = {(float4)0}, lower_left = {(float4)0},
           lower_right = {(float4)0};

    float4 next_a[QUADS], next_b[QUADS];
    load_slab(next_a, from_a, 0);
    load_slab(next_b, from_b, 0);
    for (uint first = 0; first < p->depth; first += SLAB_DEPTH) {
        const uint place = first / SLAB_DEPTH % 2;
        store_slab(memory->a[place], from_a, next_a);
        store_slab(memory->b[place], from_b, next_b);
        barrier(CLK_LOCAL_MEM_FENCE);
        load_slab(next_a, from_a, first + SLAB_DEPTH);
        load_slab(next_b, from_b, first + SLAB_DEPTH);
        if (has_work)
#pragma unroll
            for (uint k = 0; k < SLAB_DEPTH; k++) {
                const float4 upper = memory->a[place][k][y], lower = memory->a[place][k][ITEMS + y];
                const float4 left = memory->b[place][k][x], right = memory->b[place][k][ITEMS + x];
                add_outer_product(&upper_left, upper, left);
                add_outer_product(&upper_right, upper, right);
                add_outer_product(&lower_left, lower, left);
                add_outer_product(&lower_right, lower, right);
            }
    }

    const uint row = tile.row + 4 * y, column = tile.column + 4 * x;
    store_square(out, p, c, row, column, &upper_left);
    store_square(out, p, c, row, column + TILE_SIDE / 2, &upper_right);
    store_square(out, p, c, row + TILE_SIDE / 2, column, &lower_left);
    store_square(out, p, c, row + TILE_SIDE / 2, column + TILE_SIDE / 2, &lower_right);
}
