/* A batch of matrix products, as the host describes it. This file is C and OpenCL C at once. */
#ifndef TW_PRODUCT_H
#define TW_PRODUCT_H

#include "common/tables.h"

/* Where the matrices of a batch lie in their buffer, in floats. */
typedef struct {
    uint64_t offset, stride;
    uint32_t row_step, column_step; /* one of the two is 1 */
} MatrixLayout;

/* out = alpha a b + beta c + gamma I. Both c and out are row-major, and c is not read if beta is 0.
 */
typedef struct {
    MatrixLayout a, b, c, out;
    uint32_t rows, columns, depth;
    uint32_t symmetric; /* the upper triangle is computed, and copied to the lower */
    float alpha, beta, gamma;
    uint32_t unused; /* some drivers refuse an argument with tail padding */
} Product;

/* A work-group computes one tile of one result. */
enum {
    CPU_TILE_ROWS = 768,
    CPU_TILE_COLUMNS = 64,
    GPU_ITEM_SIDE = 8 /* a GPU's tile is a square of work-items, each with a square of this side */
};

#endif
