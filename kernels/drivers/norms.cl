/* The driver for rules that need two norms over each tensor. A first pass runs the rule without
 * storing, so that the update is the ordinary one, with its guard and its formats. */
#pragma once

#include "step/update.cl"

#include "common/reduce.cl"

kernel void tw_sum_tensor_squares(BANK_ARGUMENTS)
{
    local float4 sums[2][GROUP_SIZE];
    OPEN_PLANNED_TILE()
    tw_squares first = {(vec)0, (vec)0, (vec)0}, second = first;
    FOR_EACH_VECTOR (i, &tile) {
        tw_fetch_inputs_ahead(&tile, &plan, i);
        tw_values old = tw_load_values(&tile, &plan, i);
        const vec g = tw_condition_gradient(&plan, tw_load(&tile, ROLE_GRAD, i), old.iterate);
        old.state.tw_preconditioned = PRECONDITION(&tile, i, g);
        const Pair pair = rule_survey(old.iterate, g, &old.state, plan.options, plan.step);
        tw_add_squares(&first, tw_only_finite(&tile, i, pair.first));
        tw_add_squares(&second, tw_only_finite(&tile, i, pair.second));
    }
    const float4 first_sum = tw_sum_group(tw_total_squares(first), sums[0]);
    const float4 second_sum = tw_sum_group(tw_total_squares(second), sums[1]);
    if (get_local_id(0) == 0) {
        global float4 *mine = tw_tensor_sums(&tile) + (tile.number - tile.tensor.first_tile);
        mine[0] = first_sum;
        mine[tile.tensor.tile_count] = second_sum;
    }
}

INLINE float tw_plain_norm(float4 squares)
{
    int exponent;
    const float scaled = tw_norm_of(squares, &exponent);
    return fmin(ldexp(scaled, exponent), FLT_MAX);
}

/* One work-group for each tensor. */
kernel void tw_reduce_tensor_norms(global const tw_tensor_row *tensors, global float4 *partials)
{
    local float4 scratch[2][GROUP_SIZE];
    const tw_tensor_row tensor = tensors[get_group_id(0)];
    global float4 *sums = partials + 2 * tensor.first_tile;
    const float4 first = tw_sum_partials(sums, tensor.tile_count, scratch[0]);
    const float4 second = tw_sum_partials(sums + tensor.tile_count, tensor.tile_count, scratch[1]);
    if (get_local_id(0) == 0)
        sums[0] = (float4)(tw_plain_norm(first), tw_plain_norm(second), 0, 0);
}
