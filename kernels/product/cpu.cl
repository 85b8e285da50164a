/* Matrix products on a CPU. A work-item copies a panel of b to where the first-level cache keeps
 * it, and runs down the rows of a with a block of the result in vector registers. */
#pragma once

#include "product/tile.cl"

#pragma OPENCL FP_CONTRACT ON

/* The block takes three quarters of the registers under AVX-512, AVX2 and NEON. */
#define BLOCK_ROWS 6
#ifdef __AVX512F__
#define BLOCK_VECTORS 4
#else
#define BLOCK_VECTORS 1
#endif
#define BLOCK_COLUMNS (BLOCK_VECTORS * WIDTH)
#define PANEL_FLOATS 8192 /* the 32 KiB of local memory that every device has */
#define PANEL_DEPTH (PANEL_FLOATS / BLOCK_COLUMNS)

/* A loop whose counter must be a constant in each turn, for arrays to live in registers. */
#define UNROLL(i, count) _Pragma("unroll") for (uint i = 0; i < (count); i++)

typedef struct {
    uint first, count;
} Range;

INLINE Range range_from(uint first, uint most, uint end)
{
    return (Range){first, min(most, end - first)};
}

INLINE vec load_floats(global const float *at, uint lanes)
{
    return as_vec(tw_load_uint((global const uint *)at, true, lanes));
}

/* Columns past the matrix's last are 0. */
INLINE void pack(local vec *panel, global const float *b, MatrixLayout layout, Range depth,
                 Range columns)
{
    b += depth.first * layout.row_step + columns.first * layout.column_step;
    if (columns.count < BLOCK_COLUMNS)
        for (uint i = 0; i < depth.count * BLOCK_VECTORS; i++)
            panel[i] = 0;
    for (uint first = 0; first < columns.count; first += WIDTH) {
        const uint lanes = min((uint)WIDTH, columns.count - first);
        for (uint k = 0; k < depth.count; k++) {
            local vec *to = &panel[k * BLOCK_VECTORS + first / WIDTH];
            global const float *from = b + k * layout.row_step + first * layout.column_step;
            if (layout.column_step == 1)
                *to = load_floats(from, lanes);
            else
                for (uint lane = 0; lane < lanes; lane++)
                    ((local float *)to)[lane] = from[(size_t)lane * layout.column_step];
        }
    }
}

typedef struct {
    vec at[BLOCK_ROWS][BLOCK_VECTORS];
} Block;

/* Rows past the last repeat it. */
INLINE void multiply_block(Block *out, global const float *a, MatrixLayout layout, Range rows,
                           Range depth, local const vec *panel)
{
    global const float *row[BLOCK_ROWS];
    vec sums[BLOCK_ROWS][BLOCK_VECTORS];
    UNROLL (r, BLOCK_ROWS) {
        row[r] = a + (rows.first + min(r, rows.count - 1)) * layout.row_step +
                 depth.first * layout.column_step;
        UNROLL (v, BLOCK_VECTORS)
            sums[r][v] = 0;
    }
    for (size_t k = 0; k < depth.count; k++)
        UNROLL (r, BLOCK_ROWS)
            UNROLL (v, BLOCK_VECTORS)
                sums[r][v] += row[r][k * layout.column_step] * panel[k * BLOCK_VECTORS + v];
    UNROLL (r, BLOCK_ROWS)
        UNROLL (v, BLOCK_VECTORS)
            out->at[r][v] = sums[r][v];
}

/* out = alpha block + weight old. What has no weight is not read. */
INLINE void store_block(global float *out, const Product *p, const Block *block, float weight,
                        global const float *old, Range rows, Range columns)
{
    for (uint r = 0; r < rows.count; r++)
        for (uint first = 0; first < columns.count; first += WIDTH) {
            const uint lanes = min((uint)WIDTH, columns.count - first);
            const uint at = (rows.first + r) * p->columns + columns.first + first;
            vec x = p->alpha * block->at[r][first / WIDTH];
            if (weight != 0)
                x += weight * load_floats(old + at, lanes);
            tw_store_uint((global uint *)out + at, true, lanes, as_uvec(x));
        }
}

/* A few rows at a time, which stay in the cache while their columns are read. */
INLINE void mirror(global float *out, size_t side, Range rows, Range columns)
{
    const uint end = rows.first + rows.count;
    for (uint first = rows.first; first < end; first += 8)
        for (uint j = columns.first; j < columns.first + columns.count; j++)
            for (uint i = first; i < min(min(first + 8, end), j); i++)
                out[j * side + i] = out[i * side + j];
}

kernel void multiply(PRODUCT_ARGUMENTS)
{
    local vec panel[PANEL_FLOATS / WIDTH];
    const Tile tile = find_tile(&p, CPU_TILE_ROWS, CPU_TILE_COLUMNS);
    a += start_of(p.a, tile);
    b += start_of(p.b, tile);
    c += start_of(p.c, tile);
    out += start_of(p.out, tile);

    const uint right = min(tile.column + CPU_TILE_COLUMNS, p.columns);
    for (uint j = tile.column; j < right; j += BLOCK_COLUMNS) {
        const Range columns = range_from(j, BLOCK_COLUMNS, right);
        const uint bottom = min(tile.row + CPU_TILE_ROWS, p.symmetric ? j + columns.count : p.rows);
        if (bottom <= tile.row)
            continue;
        for (uint k = 0; k < p.depth; k += PANEL_DEPTH) {
            const Range depth = range_from(k, PANEL_DEPTH, p.depth);
            pack(panel, b, p.b, depth, columns);
            for (uint i = tile.row; i < bottom; i += BLOCK_ROWS) {
                const Range rows = range_from(i, BLOCK_ROWS, bottom);
                Block block;
                multiply_block(&block, a, p.a, rows, depth, panel);
                store_block(out, &p, &block, k ? 1 : p.beta, k ? out : c, rows, columns);
            }
        }
        for (uint i = max(j, tile.row); i < min(j + columns.count, bottom); i++)
            out[i * p.columns + i] += p.gamma;
        if (p.symmetric)
            mirror(out, p.columns, (Range){tile.row, bottom - tile.row}, columns);
    }
}
