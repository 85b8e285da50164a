/* A batch of matrix products, with a work-group for each tile of each result. */
#pragma once

#include "product/either.cl"

INLINE Tile find_tile(const Product *p)
{
    const uint down = (p->batch.rows - 1) / TILE_ROWS + 1,
               across = (p->batch.columns - 1) / TILE_COLUMNS + 1;
    const uint group = get_group_id(0), turn = group % across;
    /* The work in a triangle grows to the right. Taking columns from both ends in turn gives equal
     * shares to threads that are each dealt a run of work-groups. */
    const uint column = turn % 2 ? turn / 2 : across - 1 - turn / 2;
    return (Tile){group / across / down, group / across % down * TILE_ROWS, column * TILE_COLUMNS};
}

kernel void multiply(Product p, global const float *a, global const float *b, global const float *c,
                     global float *out)
{
    local TileMemory memory;
    const Tile tile = find_tile(&p);
    if (p.symmetric && tile.row >= tile.column + TILE_COLUMNS)
        return;
    multiply_tile(&p, tile, a, b, c, out, &memory);
}
