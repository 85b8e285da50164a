/* Which part of which product a work-group computes. */
#pragma once

#include "common/vector.cl"
#include "product/product.h"

#define PRODUCT_ARGUMENTS                                                                          \
    Product p, global const float *a, global const float *b, global const float *c,                \
        global float *out

typedef struct {
    uint matrix;
    uint row, column; /* of its first element */
} Tile;

INLINE Tile find_tile(const Product *p, uint tile_rows, uint tile_columns)
{
    const uint down = (p->batch.rows - 1) / tile_rows + 1,
               across = (p->batch.columns - 1) / tile_columns + 1;
    const uint group = get_group_id(0), turn = group % across;
    /* The work in a triangle grows to the right. Taking columns from both ends in turn gives equal
     * shares to threads that are each dealt a run of work-groups. */
    const uint column = turn % 2 ? turn / 2 : across - 1 - turn / 2;
    return (Tile){group / across / down, group / across % down * tile_rows, column * tile_columns};
}
