/* Passes over the gradient alone. They are the same for every rule. */
#pragma once

#include "norms/measure.cl"
#include "step/storage.cl"

/* Leaves each tile's sum of squares in `partials`. */
kernel void tw_measure(BANK_ARGUMENTS)
{
    local float4 sums[GROUP_SIZE];
    OPEN_TILE()
    if (!tw_is_measured(&tile, groups))
        tile.end = tile.begin;

    tw_squares squares = {(vec)0, (vec)0, (vec)0};
    FOR_EACH_VECTOR (i, &tile) {
        tw_fetch_ahead(&tile, ROLE_GRAD, i);
        vec g = tw_load(&tile, ROLE_GRAD, i);
        if (!tw_all_lanes_live(&tile, i))
            g = tw_live_lanes(&tile, i) ? g : (vec)0;
        tw_add_squares(&squares, g);
    }
    const float4 sum = tw_sum_group(tw_total_squares(squares), sums);
    if (get_local_id(0) == 0)
        tw_leave_squares(&tile, sum, launch, tiles, groups, ledger);
}

kernel void tw_zero_grad(BANK_ARGUMENTS)
{
    OPEN_TILE()
    tw_clear_gradient(&tile);
}
