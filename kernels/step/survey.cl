/* Two norms over each tensor, ahead of its update. A survey runs the rule without storing, so that
 * the update is the ordinary one, with its guard and its formats. */

kernel void survey(BANK_ARGUMENTS)
{
    local float4 sums[2][GROUP_SIZE];
    OPEN_PLANNED_TILE()
    Squares first = {(vec)0, (vec)0, (vec)0}, second = first;
    FOR_EACH_VECTOR (i, &tile) {
        fetch_inputs_ahead(&tile, &plan, i);
        Values old = load_values(&tile, &plan, i);
        const vec g = condition_gradient(&plan, load(&tile, ROLE_GRAD, i), old.iterate);
        old.state.supplied = supply(&tile, i, g);
        const Pair pair = rule_survey(old.iterate, g, &old.state, plan.options, plan.step);
        add_squares(&first, only_sound(&tile, i, pair.first));
        add_squares(&second, only_sound(&tile, i, pair.second));
    }
    const float4 first_sum = sum_group(total_squares(first), sums[0]);
    const float4 second_sum = sum_group(total_squares(second), sums[1]);
    if (get_local_id(0) == 0) {
        global float4 *mine = survey_sums(&tile) + (tile.number - tile.tensor.first_tile);
        mine[0] = first_sum;
        mine[tile.tensor.tile_count] = second_sum;
    }
}

INLINE float plain_norm(float4 squares)
{
    int exponent;
    const float scaled = norm_of(squares, &exponent);
    return fmin(ldexp(scaled, exponent), FLT_MAX);
}

/* One work-group for each tensor. */
kernel void tally(global const TensorRow *tensors, global float4 *partials)
{
    local float4 scratch[2][GROUP_SIZE];
    const TensorRow tensor = tensors[get_group_id(0)];
    global float4 *sums = partials + 2 * tensor.first_tile;
    const float4 first = sum_partials(sums, tensor.tile_count, scratch[0]);
    const float4 second = sum_partials(sums + tensor.tile_count, tensor.tile_count, scratch[1]);
    if (get_local_id(0) == 0)
        sums[0] = (float4)(plain_norm(first), plain_norm(second), 0, 0);
}
