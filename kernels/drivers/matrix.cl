/* The matrix driver. The first of the rule's pair goes to the scratch, a window of the bank at a
 * time. host/drivers/matrix.c has it made orthogonal there, and the rule gets the result. */
#pragma once

#include "drivers/matrix_rate.cl" /* for the rule */
#include "drivers/window.cl"

#define PRECONDITION(state, tile, i, g) (state)->tw_preconditioned = *tw_in_window(tile, 0, i)

kernel void tw_gather_matrices(BANK_ARGUMENTS)
{
    OPEN_PLANNED_TILE()
    tw_narrow_to_window(&tile, launch);
    FOR_EACH_VECTOR (i, &tile) {
        tw_fetch_ahead(&tile, ROLE_GRAD, i);
        tw_fetch_ahead(&tile, ROLE_SLOT, i);
        tw_values old = tw_load_values(&tile, &plan, i);
        const vec g = tw_condition_gradient(&plan, tw_load(&tile, ROLE_GRAD, i), old.iterate);
        const Pair pair = rule_survey(old.iterate, g, &old.state, plan.options, plan.step);
        *tw_in_window(&tile, 0, i) = tw_only_finite(&tile, i, pair.first);
    }
}

#include "step/update.cl"
