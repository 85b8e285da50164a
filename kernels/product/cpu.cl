/* Matrix products on a CPU. A work-item copies a panel of b to where a cache keeps
 * it, and runs down the rows of a with a block of the result in vector registers. */
#pragma once

#include "product/tile.cl"

#pragma OPENCL FP_CONTRACT ON

#define TILE_ROWS CPU_TILE_ROWS
#define TILE_COLUMNS CPU_TILE_COLUMNS
/* The block takes three quarters of the registers under AVX-512, AVX2 and NEON. */
#define BLOCK_ROWS 6
#ifdef __AVX512F__
#define BLOCK_VECTORS 4
#else
#define BLOCK_VECTORS 1
#endif
#define BLOCK_COLUMNS (BLOCK_VECTORS * WIDTH)
#define LINE_FLOATS 16   /* in a line of the cache */
#define PACK_AHEAD 16    /* rows */
#define DRIVER_BYTES 256 /* of local memory, left free: NVIDIA's driver takes a few for itself */
/* Deep enough that the result is seldom read again, and within a second-level cache. */
#define MOST_DEPTH ((LOCAL_BYTES - DRIVER_BYTES) / 4 / BLOCK_COLUMNS / WIDTH * WIDTH)
#define PANEL_DEPTH (MOST_DEPTH < 768 ? MOST_DEPTH : 768)

/* A loop whose counter must be a constant in each turn, for arrays to live in registers. */
#define UNROLL(i, count) _Pragma("unroll") for (uint i = 0; i < (count); i++)

typedef struct {
    uint first, count;
} Range;

INLINE Range range_from(uint first, uint most, uint end)
{
    return (Range){first, min(most, end - first)};
}

INLINE uint lanes_in(Range columns, uint vector)
{
    return vector * WIDTH < columns.count ? min(columns.count - vector * WIDTH, (uint)WIDTH) : 0;
}

INLINE vec load_floats(global const float *at, uint lanes)
{
    return as_vec(tw_load_uint((global const uint *)at, true, lanes));
}

INLINE void store_floats(global float *at, uint lanes, vec x)
{
    tw_store_uint((global uint *)at, true, lanes, as_uvec(x));
}

INLINE void fetch(global const float *at)
{
#if HAS_CACHE_HINTS
    __builtin_prefetch(at);
#endif
}

/* Dealing the lanes out by turns rotates the bits of their places, and four of those swap the bits
 * of the row with those of the column. */
INLINE void transpose(vec square[WIDTH])
{
    UNROLL (round, 4) {
        vec dealt[WIDTH];
        UNROLL (i, WIDTH / 2) {
            dealt[i] = shuffle2(square[2 * i], square[2 * i + 1], as_uvec(2 * IN_ORDER));
            dealt[WIDTH / 2 + i] =
                shuffle2(square[2 * i], square[2 * i + 1], as_uvec(2 * IN_ORDER + 1));
        }
        UNROLL (i, WIDTH)
            square[i] = dealt[i];
    }
}

/* The transpose of `rows` by `columns`, with 0 for the rest of the square. */
static void load_transposed(vec square[WIDTH], global const float *from, size_t step, uint rows,
                            uint columns)
{
    if (rows < WIDTH || columns < WIDTH) {
        for (uint i = 0; i < WIDTH * WIDTH; i++)
            ((float *)square)[i] =
                i / WIDTH < columns && i % WIDTH < rows ? from[i % WIDTH * step + i / WIDTH] : 0;
        return;
    }
    UNROLL (i, WIDTH)
        square[i] = load_floats(from + i * step, WIDTH);
    transpose(square);
}

/* Columns past the matrix's last are 0. */
INLINE void pack(local vec *panel, global const float *b, MatrixLayout layout, Range depth,
                 Range columns)
{
    b += depth.first * layout.row_step + columns.first * layout.column_step;
    if (layout.column_step == 1) {
        for (size_t k = 0; k < depth.count; k++)
            for (uint v = 0; v < BLOCK_VECTORS; v++) {
                global const float *from = b + k * layout.row_step + v * WIDTH;
                fetch(from + PACK_AHEAD * (size_t)layout.row_step);
                panel[k * BLOCK_VECTORS + v] = load_floats(from, lanes_in(columns, v));
            }
        return;
    }
    for (uint v = 0; v < BLOCK_VECTORS; v++)
        for (uint k = 0; k < depth.count; k += WIDTH) {
            vec square[WIDTH];
            load_transposed(square, b + (size_t)v * WIDTH * layout.column_step + k,
                            layout.column_step, lanes_in(columns, v), depth.count - k);
            for (uint i = 0; i < WIDTH; i++)
                panel[(k + i) * BLOCK_VECTORS + v] = square[i];
        }
}

typedef struct {
    vec at[BLOCK_ROWS][BLOCK_VECTORS];
} Block;

/* Leaves the first `skipped` vectors of each row 0. Rows past the last repeat it. The next block's
 * part of a is fetched meanwhile, since its runs are too short for the hardware to foresee. */
INLINE void multiply_block(Block *out, global const float *a, MatrixLayout layout, Range rows,
                           Range depth, local const vec *panel, uint skipped)
{
    global const float *row[BLOCK_ROWS];
    vec sums[BLOCK_ROWS][BLOCK_VECTORS];
    a += rows.first * layout.row_step + depth.first * layout.column_step;
    UNROLL (r, BLOCK_ROWS) {
        row[r] = a + min(r, rows.count - 1) * layout.row_step;
        UNROLL (v, BLOCK_VECTORS)
            sums[r][v] = 0;
    }
    const bool by_rows = layout.column_step == 1;
    const size_t line_step = by_rows ? layout.row_step : layout.column_step;
    global const float *next = a + (by_rows ? BLOCK_ROWS * line_step : LINE_FLOATS);
    for (size_t first = 0; first < depth.count; first += LINE_FLOATS) {
        for (uint line = 0; line < (by_rows ? BLOCK_ROWS : LINE_FLOATS); line++)
            fetch(next + first * layout.column_step + line * line_step);
        for (size_t k = first; k < min(first + LINE_FLOATS, (size_t)depth.count); k++) {
            vec from_b[BLOCK_VECTORS];
            UNROLL (v, BLOCK_VECTORS)
                from_b[v] = panel[k * BLOCK_VECTORS + v];
            UNROLL (r, BLOCK_ROWS)
                UNROLL (v, BLOCK_VECTORS)
                    if (v >= skipped)
                        sums[r][v] += row[r][k * layout.column_step] * from_b[v];
        }
    }
    UNROLL (r, BLOCK_ROWS)
        UNROLL (v, BLOCK_VECTORS)
            out->at[r][v] = sums[r][v];
}

/* out = alpha block + weight old. What has no weight is not read. */
INLINE void store_block(global float *out, const Product *p, const Block *block, float weight,
                        global const float *old, Range rows, Range columns)
{
    const size_t step = p->out.row_step, first = rows.first * step + columns.first;
    for (uint r = 0; r < rows.count; r++)
        UNROLL (v, BLOCK_VECTORS) {
            const size_t at = first + r * step + v * WIDTH;
            vec x = p->alpha * block->at[r][v];
            fetch(out + at + BLOCK_ROWS * step);
            if (weight != 0)
                x += weight * load_floats(old + at, lanes_in(columns, v));
            store_floats(out + at, lanes_in(columns, v), x);
        }
}

/* Copies what is above the diagonal to below it. */
INLINE void mirror(global float *out, size_t step, Range rows, Range columns)
{
    for (uint i = rows.first; i < rows.first + rows.count; i += WIDTH)
        for (uint v = 0; v < BLOCK_VECTORS; v++) {
            const uint j = columns.first + v * WIDTH, count = j < i ? 0 : lanes_in(columns, v);
            vec square[WIDTH];
            if (count > 0)
                load_transposed(square, out + i * step + j, step, rows.first + rows.count - i,
                                count);
            for (uint n = 0; n < count; n++)
                store_floats(out + (j + n) * step + i, i < j ? WIDTH : n, square[n]);
        }
}

typedef struct {
    vec panel[PANEL_DEPTH * BLOCK_VECTORS];
} TileMemory;

INLINE void multiply_tile(const Product *p, Tile tile, global const float *a, global const float *b,
                          global const float *c, global float *out, local TileMemory *memory)
{
    local vec *panel = memory->panel;
    a += tw_start_of_matrix(p->batch, p->a, tile.matrix);
    b += tw_start_of_matrix(p->batch, p->b, tile.matrix);
    c += tw_start_of_matrix(p->batch, p->c, tile.matrix);
    out += tw_start_of_matrix(p->batch, p->out, tile.matrix);

    const uint right = min(tile.column + TILE_COLUMNS, p->batch.columns);
    for (uint j = tile.column; j < right; j += BLOCK_COLUMNS) {
        const Range columns = range_from(j, BLOCK_COLUMNS, right);
        const uint bottom =
            min(tile.row + TILE_ROWS, p->symmetric ? j + columns.count : p->batch.rows);
        if (bottom <= tile.row)
            continue;
        for (uint k = 0; k < p->depth; k += PANEL_DEPTH) {
            const Range depth = range_from(k, PANEL_DEPTH, p->depth);
            pack(panel, b, p->b, depth, columns);
            for (uint i = tile.row; i < bottom; i += BLOCK_ROWS) {
                const Range rows = range_from(i, BLOCK_ROWS, bottom);
                Block block;
                if (p->symmetric && i >= j + BLOCK_COLUMNS / 2)
                    multiply_block(&block, a, p->a, rows, depth, panel, BLOCK_VECTORS / 2);
                else
                    multiply_block(&block, a, p->a, rows, depth, panel, 0);
                store_block(out, p, &block, k ? 1 : p->beta, k ? out : c, rows, columns);
            }
        }
        for (uint i = max(j, tile.row); i < min(j + columns.count, bottom); i++)
            out[i * p->out.row_step + i] += p->gamma;
        if (p->symmetric)
            mirror(out, p->out.row_step, (Range){tile.row, bottom - tile.row}, columns);
    }
}
