/* Matrix products on a GPU. A work-group of ITEMS by ITEMS stages slabs of a and b in local memory,
 * and each work-item keeps 8 by 8 sums in registers. Those are four squares of 4 by 4, half a tile
 * apart, so that neighbouring work-items read neighbouring vectors. */
#pragma once

#include "product/tile.cl"

#pragma OPENCL FP_CONTRACT ON

#define TILE_SIDE (ITEMS * GPU_ITEM_SIDE)
#define SLAB_DEPTH 16
#define SLAB_VECTORS (TILE_SIDE / 4 + 1) /* the spare one spreads a column over the banks */

typedef local float4 Slab[SLAB_DEPTH][SLAB_VECTORS];

/* Copies element (i, k) of `from`, which is `length` by `depth`, to slab[k][i], and pads with 0.
 * Neighbouring work-items take elements that are neighbours in `from`. */
INLINE void stage(Slab slab, global const float *from, uint i_step, uint k_step, uint length,
                  uint depth)
{
    /* Wholly unrolled, its addresses would crowd the sums out of Intel's registers. */
#pragma unroll 4
    for (uint n = 0; n < SLAB_DEPTH * TILE_SIDE; n += ITEMS * ITEMS) {
        const uint element = n + get_local_id(0);
        const uint i = k_step == 1 ? element / SLAB_DEPTH : element % TILE_SIDE;
        const uint k = k_step == 1 ? element % SLAB_DEPTH : element / TILE_SIDE;
        ((local float *)slab[k])[i] = i < length && k < depth ? from[i * i_step + k * k_step] : 0;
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

kernel void multiply(PRODUCT_ARGUMENTS)
{
    Slab a_slab, b_slab;
    const Tile tile = find_tile(&p, TILE_SIDE, TILE_SIDE);
    if (p.symmetric && tile.row > tile.column)
        return;
    a += tw_start_of_matrix(p.batch, p.a, tile.matrix) + tile.row * p.a.row_step;
    b += tw_start_of_matrix(p.batch, p.b, tile.matrix) + tile.column * p.b.column_step;
    c += tw_start_of_matrix(p.batch, p.c, tile.matrix);
    out += tw_start_of_matrix(p.batch, p.out, tile.matrix);

    const uint y = get_local_id(0) / ITEMS, x = get_local_id(0) % ITEMS;
    const uint rows = p.batch.rows - tile.row, columns = p.batch.columns - tile.column;
    const bool has_work = 4 * y < rows && 4 * x < columns;
    Square upper_left = {(float4)0}, upper_right = {(float4)0}, lower_left = {(float4)0},
           lower_right = {(float4)0};

    for (uint first = 0; first < p.depth; first += SLAB_DEPTH) {
        const uint depth = p.depth - first;
        stage(a_slab, a + first * p.a.column_step, p.a.row_step, p.a.column_step, rows, depth);
        stage(b_slab, b + first * p.b.row_step, p.b.column_step, p.b.row_step, columns, depth);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (has_work)
            for (uint k = 0; k < SLAB_DEPTH; k++) {
                const float4 upper = a_slab[k][y], lower = a_slab[k][ITEMS + y];
                const float4 left = b_slab[k][x], right = b_slab[k][ITEMS + x];
                add_outer_product(&upper_left, upper, left);
                add_outer_product(&upper_right, upper, right);
                add_outer_product(&lower_left, lower, left);
                add_outer_product(&lower_right, lower, right);
            }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    const uint row = tile.row + 4 * y, column = tile.column + 4 * x;
    store_square(out, &p, c, row, column, &upper_left);
    store_square(out, &p, c, row, column + TILE_SIDE / 2, &upper_right);
    store_square(out, &p, c, row + TILE_SIDE / 2, column, &lower_left);
    store_square(out, &p, c, row + TILE_SIDE / 2, column + TILE_SIDE / 2, &lower_right);
}
