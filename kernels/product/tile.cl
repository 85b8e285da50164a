/* Which part of which product a work-group computes. */
#pragma once

#include "common/vector.cl"
#include "product/product.h"

typedef struct {
    uint matrix;
    uint row, column; /* of its first element */
} Tile;

INLINE vec load_floats(global const float *at, uint lanes)
{
    return as_vec(tw_load_uint((global const uint *)at, true, lanes));
}

INLINE void store_floats(global float *at, uint lanes, vec x)
{
    tw_store_uint((global uint *)at, true, lanes, as_uvec(x));
}
