/* A piece of a tensor on its way into or out of a bucket. This file is C and OpenCL C at once. */
#ifndef TW_PIECE_H
#define TW_PIECE_H

#include "common/tables.h"

/* Lane k holds `length` elements of the tensor, from first + k * stride. */
typedef struct {
    uint64_t tensor_offset, mask_offset; /* in their buffers, in elements */
    uint32_t count, row_length, format;  /* of the tensor */
    uint32_t first, length, stride;
    uint32_t at, pitch; /* in the bucket, in bytes: in the first lane, and to the next */
    uint32_t own_lane;  /* parameters that are here already */
    float weight;       /* of the gradient */
} Piece;

#endif
