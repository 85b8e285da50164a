/* The driver for rules that need two norms over each tensor. A first pass runs the rule without
 * storing, so that the update is the ordinary one, with its guard and its formats. */
#pragma once

#include "step/update.cl"

#include "common/reduce.cl"
#include "common/rounds.h"

kernel void tw_sum_tensor_squares(BANK_ARGUMENTS)
{
    local float4 sums[2][GROUP_SIZE];
    OPEN_PLANNED_TILE()
    tw_squares first = {(vec)0, (vec)0, (vec)0}, second = first;
    FOR_EACH_VECTOR (i, &tile) {
        tw_fetch_inputs_ahead(&tile, &plan, i);
        tw_values old = tw_load_values(&tile, &plan, i);
        const vec g = tw_condition_gradient(&plan, tw_load(&tile, ROLE_GRAD, i), old.iterate);
        PRECONDITION(&old.state, &tile, i, g);
        const Pair pair = rule_survey(old.iterate, g, &old.state, plan.options, plan.step);
        tw_add_squares(&first, tw_only_finite(&tile, i, pair.first));
        tw_add_squares(&second, tw_only_finite(&tile, i, pair.second));
    }
    const float4 first_sum = tw_sum_group(tw_total_squares(first), sums[0]);
    const float4 second_sum = tw_sum_group(tw_total_squares(second), sums[1]);
    if (get_local_id(0) == 0) {
        global float4 *mine = tw_tensor_sums(&tile) + tw_part(&tile);
        mine[0] = first_sum;
        mine[tile.tensor.tile_count] = second_sum;
    }
}

INLINE float tw_plain_norm(float4 squares)
{
    return fmin(tw_unscaled_norm(squares), FLT_MAX);
}

/* Each work-group leaves the sum of some of the tiles' sums in the first of them. A lone work-item
 * takes them all. */
kernel void tw_reduce_tensor_norms(BANK_ARGUMENTS)
{
    local float4 sums[2][GROUP_SIZE];
    OPEN_TENSOR()
    const uint tiles_in_all = tile.tensor.tile_count,
               fan_in = GROUP_SIZE > 1 ? GROUP_FAN_IN : tiles_in_all;
    uint stride = 1;
    for (uint round = 0; round < launch.round; round++)
        stride *= fan_in;
    const bool is_done = launch.round > 0 && stride >= tiles_in_all;
    const uint terms = is_done ? 0 : tw_divide_up(tiles_in_all, stride);
    const uint begin = min(tw_part(&tile) * fan_in, terms), count = min(fan_in, terms - begin);

    global float4 *mine = tw_tensor_sums(&tile) + begin * stride;
    const float4 first = tw_sum_partials(mine, count, stride, sums[0]);
    const float4 second = tw_sum_partials(mine + tiles_in_all, count, stride, sums[1]);
    if (get_local_id(0) != 0 || count == 0)
        return;
    mine[0] = count == terms ? (float4)(tw_plain_norm(first), tw_plain_norm(second), 0, 0) : first;
    mine[tiles_in_all] = second;
}
