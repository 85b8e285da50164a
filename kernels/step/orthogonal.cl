/* The orthogonal driver. The first of the survey's pair goes to the scratch at a norm of 1, the
 * host has matrix products make it orthogonal there, and the update is supplied with the result. */

INLINE global vec *matrix_at(const Tile *tile, uint i)
{
    return (global vec *)((global float *)tile->scratch + tile->tensor.scratch + i);
}

INLINE vec supply(const Tile *tile, uint i, vec g)
{
    return *matrix_at(tile, i);
}

kernel void normalise(BANK_ARGUMENTS)
{
    OPEN_PLANNED_TILE()
    settle_rate(&plan, &tile, &groups[tile.tensor.group]);
    FOR_EACH_VECTOR (i, &tile) {
        Values old = load_values(&tile, &plan, i);
        const vec g = condition_gradient(&plan, load(&tile, ROLE_GRAD, i), old.iterate);
        const Pair pair = rule_survey(old.iterate, g, &old.state, plan.options, plan.step);
        *matrix_at(&tile, i) = only_sound(&tile, i, pair.first) * plan.step.normaliser;
    }
}
