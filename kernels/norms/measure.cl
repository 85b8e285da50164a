/* What the passes that measure a dense and a sparse gradient share. They serve the global norm,
 * unless they have no `partials`, and each tensor that has adaptive_clip. */
#pragma once

#include "common/reduce.cl"
#include "step/tile.cl"

INLINE bool tw_is_measured(const tw_tile *tile, global const tw_settings *groups)
{
    return !tile->tensor.rests &&
           (tile->partials || groups[tile->tensor.group].adaptive_clip < INFINITY);
}

/* By one work-item, with the tile's sum of squares. At its smallest scale that cannot overflow. */
INLINE void tw_leave_squares(const tw_tile *tile, float4 sum, tw_launch launch,
                             global tw_tile_row *tiles, global const tw_settings *groups,
                             global tw_ledger *ledger)
{
    if (!tile->tensor.rests && groups[tile->tensor.group].adaptive_clip < INFINITY)
        tiles[tile->number].norms.gradient = tw_unscaled_norm(sum);
    if (!tile->partials)
        return;
    tile->partials[launch.first_partial + tile->number] = sum;
    if (launch.first_partial + tile->number == 0)
        for (uint scale = 0; scale < 4; scale++)
            ledger->total.largest[scale] = ledger->total.low[scale] = ledger->total.high[scale] = 0;
    if (!isfinite(sum.z))
        atomic_max(&ledger->suspect_tensor, tile->tensor.id + 1);
}
