/* How the rotated driver cuts a matrix into blocks, and where it keeps what for them. This file is
 * C and OpenCL C at once. */
#ifndef TW_BLOCKS_H
#define TW_BLOCKS_H

#include "common/tables.h"

/* The places of the rule's options. */
enum {
    SOAP_BETA1,
    SOAP_BETA2,
    SOAP_EPS,
    SOAP_FREQUENCY,
    SOAP_BLOCK_SIZE
};

/* Both hold, block after block, a square for the block's rows and then one for its columns. */
enum {
    ROLE_BASIS = ROLE_SHAPED,
    ROLE_COVARIANCE
};

/* In the window's scratch. The direction of the step takes the place of the gradient. */
enum {
    PLANE_GRADIENT,
    PLANE_MEAN,
    PLANE_MEAN_SQUARE,
    PLANE_COUNT
};

/* One side of a matrix, cut into `count` pieces of `size`. The last may be shorter. */
typedef struct {
    uint32_t length, size, count;
    uint32_t has_basis;
} tw_cut;

typedef struct {
    tw_cut rows, columns;
} tw_blocks;

/* Pieces begin at multiples of TW_ALIGNMENT, so that a window can end between two of them. */
static inline tw_cut tw_cut_evenly(uint32_t length, uint32_t most, uint32_t has_basis)
{
    const uint32_t units = (length - 1) / TW_ALIGNMENT + 1;
    const uint32_t count = (units - 1) / (most / TW_ALIGNMENT) + 1;
    const uint32_t size = count > 1 ? ((units - 1) / count + 1) * TW_ALIGNMENT : length;
    return (tw_cut){length, size, count, has_basis && length > 1};
}

/* The state of a block grows with the square of its longer side. So that side is at most 2.5 times
 * the shorter, or one unit. A matrix that is too thin for that has a basis on one side only. */
static inline tw_blocks tw_blocks_of(uint32_t rows, uint32_t columns, uint32_t block_size)
{
    const uint32_t length = rows < columns ? columns : rows;
    const tw_cut shorter = tw_cut_evenly(rows < columns ? rows : columns, block_size, 1);
    const uint32_t reach = length <= TW_ALIGNMENT ? TW_ALIGNMENT : shorter.size * 5 / 2;
    const tw_cut longer = reach < TW_ALIGNMENT
                              ? tw_cut_evenly(length, block_size * block_size / 16, 0)
                              : tw_cut_evenly(length, reach < block_size ? reach : block_size, 1);
    return rows < columns ? (tw_blocks){shorter, longer} : (tw_blocks){longer, shorter};
}

static inline uint32_t tw_piece_size(tw_cut cut, uint32_t piece)
{
    return piece + 1 < cut.count ? cut.size : cut.length - piece * cut.size;
}

/* The rows of a piece's basis, which are 0 if it has none. */
static inline uint32_t tw_basis_size(tw_cut cut, uint32_t piece)
{
    return cut.has_basis ? tw_piece_size(cut, piece) : 0;
}

/* The floats in the bases of the first `pieces`. */
static inline uint64_t tw_squares_before(tw_cut cut, uint32_t pieces)
{
    if (pieces == 0)
        return 0;
    const uint64_t first = tw_basis_size(cut, 0), last = tw_basis_size(cut, pieces - 1);
    return (pieces - 1) * first * first + last * last;
}

/* The floats of a shaped role before the band of blocks `band`. */
static inline uint64_t tw_floats_before_band(tw_blocks blocks, uint32_t band)
{
    return blocks.columns.count * tw_squares_before(blocks.rows, band) +
           band * tw_squares_before(blocks.columns, blocks.columns.count);
}

/* A work-group's own scratch holds matrices, and then vectors that also have room for a float from
 * each work-item. */
enum {
    SPARE_MATRICES = 3,
    SPARE_VECTORS = 3
};

/* The blocks of one launch. */
typedef struct {
    uint32_t first_tensor, first_block; /* the second counts within that tensor */
    uint32_t count;
    uint32_t first_element, plane_size;
    uint32_t matrix_size, vector_size; /* of the spare ones */
    uint32_t measured;                 /* whether the ledger's verdict is this step's */
} tw_block_launch;

#endif
