/* Which part of which product a work-group computes. */
#pragma once

#include "common/vector.cl"
#include "product/product.h"

typedef struct {
    uint matrix;
    uint row, column; /* of its first element */
} Tile;
