/* Turns the norms of a tensor's tiles into the tensor's own, with a work-group for each tensor. */
#pragma once

#include "common/reduce.cl"
#include "common/rounds.h"

/* Work-item 0 gets the result. Runs of FAN_IN keep a long sum from rounding its terms away. */
INLINE float4 tw_join_norms(global const tw_tile_row *tiles, uint count, local float4 *scratch)
{
    const uint items = get_local_size(0);
    float4 total = 0;
    for (uint first = get_local_id(0); first < count; first += FAN_IN * items) {
        float4 run = 0;
        for (uint i = first; i < min(count, first + FAN_IN * items); i += items)
            run = hypot(run, tw_load_norms(&tiles[i].norms));
        total = hypot(total, run);
    }
#if GROUP_SIZE > 1
    REDUCE_GROUP(float4, total, scratch, items, hypot(a, b));
#endif
    return total;
}

/* For adaptive_clip, this follows the pass over the gradient. For monitor, it takes the tensors
 * whose norms are still in their tiles. */
kernel void tw_total_norms(global const tw_tensor_row *tensors, uint first_tensor,
                           global const tw_tile_row *tiles, global tw_progress *progress,
                           uint monitors)
{
    local float4 scratch[GROUP_SIZE];
    global const tw_tensor_row *tensor = &tensors[first_tensor + get_group_id(0)];
    progress += first_tensor + get_group_id(0);
    const bool is_due = !monitors || progress->norms_state == NORMS_IN_TILES;
#if GROUP_SIZE > 1
    barrier(CLK_GLOBAL_MEM_FENCE); /* all have read that before it changes */
#endif
    const float4 norms =
        tw_join_norms(tiles + tensor->first_tile, is_due ? tensor->tile_count : 0, scratch);
    if (get_local_id(0) != 0 || !is_due)
        return;
    if (monitors) {
        tw_store_norms(&progress->norms, norms);
        progress->norms_state = NORMS_TOTALLED;
    } else {
        progress->norm_to_clip = norms.x;
    }
}
