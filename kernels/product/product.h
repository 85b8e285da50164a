/* A batch of matrix products, as the host describes it. This file is C and OpenCL C at once. */
#ifndef TW_PRODUCT_H
#define TW_PRODUCT_H

#include "common/tables.h"

/* A batch is an array of rank 3 whose elements are matrices: some tensors, the sheets of each, and
 * the parts that lie side by side in a sheet. */
typedef struct {
    uint32_t sheets, parts;
    uint32_t rows, columns;
} MatrixBatch;

/* Where the matrices of a batch lie in their buffer, in floats. */
typedef struct {
    uint32_t offset, tensor_step, sheet_step, part_step;
    uint32_t row_step, column_step; /* one of the two is 1 */
} MatrixLayout;

static inline uint32_t tw_start_of_matrix(MatrixBatch batch, MatrixLayout layout, uint32_t matrix)
{
    const uint32_t sheet = matrix / batch.parts;
    return layout.offset + sheet / batch.sheets * layout.tensor_step +
           sheet % batch.sheets * layout.sheet_step + matrix % batch.parts * layout.part_step;
}

/* out = alpha a b + beta c + gamma I. Both c and out are row-major with the same row_step, and c is
 * not read if beta is 0. */
typedef struct {
    MatrixBatch batch; /* of the results */
    MatrixLayout a, b, c, out;
    uint32_t depth;
    uint32_t symmetric; /* the upper triangle is computed, and copied to the lower */
    float alpha, beta, gamma;
} Product;

/* A work-group computes one tile of one result. */
enum {
    CPU_TILE_ROWS = 768,
    CPU_TILE_COLUMNS = 64,
    GPU_ITEM_SIDE = 8 /* a GPU's tile is a square of work-items, each with a square of this side */
};

#endif
