/* Passes over the gradient alone. They are the same for every rule. */

/* Leaves each tile's sum of squares in `partials`. */
kernel void measure(BANK_ARGUMENTS)
{
    local float4 sums[GROUP_SIZE];
    OPEN_TILE()
    if (tile.tensor.rests)
        tile.end = tile.begin;

    Squares squares = {(vec)0, (vec)0, (vec)0};
    FOR_EACH_VECTOR (i, &tile) {
        fetch_ahead(&tile, ROLE_GRAD, i);
        vec g = load(&tile, ROLE_GRAD, i);
        if (!all_lanes_live(&tile, i))
            g = live_lanes(&tile, i) ? g : (vec)0;
        add_squares(&squares, g);
    }
    const float4 sum = sum_group(total_squares(squares), sums);
    if (get_local_id(0) == 0)
        leave_squares(&tile, launch, ledger, sum);
}

kernel void zero_grad(BANK_ARGUMENTS)
{
    OPEN_TILE()
    clear_gradient(&tile);
}
