/* The matrix driver. The first of the rule's pair goes to the scratch at a norm of 1,
 * host/drivers/matrix.c has products make it orthogonal there, and the rule gets the result. */
#pragma once

#include "step/values.cl"

/* What brings that matrix to a norm of 1. */
float rule_normaliser(Step step);

INLINE global vec *tw_matrix_at(const tw_tile *tile, uint i)
{
    return (global vec *)((global float *)tile->scratch + tile->tensor.scratch + i);
}

#define PRECONDITION(tile, i, g) *tw_matrix_at(tile, i)

kernel void tw_normalise(BANK_ARGUMENTS)
{
    OPEN_PLANNED_TILE()
    tw_adapt_rate(&plan, &tile, &groups[tile.tensor.group]);
    FOR_EACH_VECTOR (i, &tile) {
        tw_values old = tw_load_values(&tile, &plan, i);
        const vec g = tw_condition_gradient(&plan, tw_load(&tile, ROLE_GRAD, i), old.iterate);
        const Pair pair = rule_survey(old.iterate, g, &old.state, plan.options, plan.step);
        *tw_matrix_at(&tile, i) = tw_only_finite(&tile, i, pair.first) * rule_normaliser(plan.step);
    }
}

#include "drivers/norms.cl"
