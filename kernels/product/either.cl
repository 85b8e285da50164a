/* The profile's own multiply_tile, with which a work-group of ITEMS by ITEMS computes TILE_ROWS by
 * TILE_COLUMNS of a product in its TileMemory. */
#pragma once

#include "product/tile.cl"

#if GPU
#include "product/gpu.cl"
#else
#include "product/cpu.cl"
#endif
