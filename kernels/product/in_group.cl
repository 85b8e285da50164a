/* Matrices that one work-group has to itself, so that a chain of products needs only one launch. */
#pragma once

#include "product/either.cl"

typedef struct {
    global float *first;
    uint rows, columns;
    uint row_step, column_step; /* one of the two is 1 */
} Matrix;

INLINE Matrix dense(global float *first, uint rows, uint columns)
{
    return (Matrix){first, rows, columns, columns, 1};
}

INLINE Matrix transposed(Matrix m)
{
    return (Matrix){m.first, m.columns, m.rows, m.column_step, m.row_step};
}

/* Elementwise work, on matrices that are not transposed. */

#define GROUP_ITEMS (ITEMS * ITEMS)
#define ITEM (ITEMS > 1 ? (uint)get_local_id(0) : 0)

#define FOR_EACH_INDEX(i, count) for (uint i = ITEM; i < (count); i += GROUP_ITEMS)

/* Visits the vector that begins at (i, j). */
#define FOR_EACH_PLACE(i, j, m)                                                                    \
    for (uint i = ITEM / ITEMS; i < (m).rows; i += ITEMS)                                          \
        for (uint j = ITEM % ITEMS * WIDTH; j < (m).columns; j += ITEMS * WIDTH)

/* Lanes past the end of the row are 0. */
INLINE vec load(Matrix m, uint i, uint j)
{
    return load_floats(m.first + (size_t)i * m.row_step + j, min(m.columns - j, (uint)WIDTH));
}

INLINE void store(Matrix m, uint i, uint j, vec x)
{
    store_floats(m.first + (size_t)i * m.row_step + j, min(m.columns - j, (uint)WIDTH), x);
}

/* out = alpha a b + beta out + gamma I. */
typedef struct {
    Matrix out, a, b;
    float alpha, beta, gamma;
    bool symmetric; /* the result is known to be, which halves the work */
} Multiplication;

#define NO_PRODUCT ((Multiplication){{0}})

/* out = a b. Any of them may be transposed. */
INLINE Multiplication product(Matrix out, Matrix a, Matrix b)
{
    if (out.column_step != 1)
        return (Multiplication){transposed(out), transposed(b), transposed(a), 1};
    return (Multiplication){out, a, b, 1};
}

INLINE Multiplication symmetric_product(Matrix out, Matrix a, Matrix b)
{
    return (Multiplication){out, a, b, 1, .symmetric = true};
}

/* A GPU tells from the offset where it can load four floats at once. */
INLINE MatrixLayout layout_of(Matrix m)
{
    return (MatrixLayout){.offset = (size_t)m.first / sizeof(float) % 4,
                          .row_step = m.row_step,
                          .column_step = m.column_step};
}

#if ITEMS > 1
#define GROUP_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#else
#define GROUP_BARRIER()
#endif

/* The whole group must come here. It sees all that it wrote before, and afterwards the result. */
INLINE void multiply_in_group(Multiplication m, local TileMemory *memory)
{
    const Product p = {
        .batch = {1, 1, m.out.rows, m.out.columns},
        .a = layout_of(m.a),
        .b = layout_of(m.b),
        .c.row_step = m.out.row_step,
        .out.row_step = m.out.row_step,
        .depth = m.a.columns,
        .symmetric = m.symmetric,
        .alpha = m.alpha,
        .beta = m.beta,
        .gamma = m.gamma,
    };
    Tile tile = {0};
    GROUP_BARRIER();
    while (tile.column < m.out.columns) {
        multiply_tile(&p, tile, m.a.first - p.a.offset, m.b.first - p.b.offset, m.out.first,
                      m.out.first, memory);
        GROUP_BARRIER();
        tile.row += TILE_ROWS;
        const uint bottom = m.symmetric ? min(tile.column + TILE_COLUMNS, m.out.rows) : m.out.rows;
        tile.column += tile.row < bottom ? 0 : TILE_COLUMNS;
        tile.row = tile.row < bottom ? tile.row : 0;
    }
}
