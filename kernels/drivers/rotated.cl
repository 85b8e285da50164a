/* The rotated driver's passes over a bank. The gradient and the two moments go to the scratch in
 * fp32, drivers/eigenbasis.cl works on them there, and the rule gets the results. */
#pragma once

#include "drivers/blocks.h"
#include "drivers/window.cl"

/* A product would spread a NaN or an overflow over a whole block. So an element that could cause
 * one counts as 0 there, and is held back. */
INLINE ivec tw_can_rotate(vec g)
{
    return magnitude(g) <= 0x1p40F;
}

#define PRECONDITION tw_fetch_rotated

INLINE void tw_fetch_rotated(State *state, const tw_tile *tile, uint i, vec g)
{
    if (!HAS_SHAPED_STATE)
        return;
    state->tw_preconditioned = tw_can_rotate(g) ? *tw_in_window(tile, PLANE_GRADIENT, i) : (vec)NAN;
    state->tw_mean = *tw_in_window(tile, PLANE_MEAN, i);
    state->tw_mean_square = *tw_in_window(tile, PLANE_MEAN_SQUARE, i);
}

kernel void tw_gather_moments(BANK_ARGUMENTS)
{
    OPEN_PLANNED_TILE()
    tw_narrow_to_window(&tile, launch);
    FOR_EACH_VECTOR (i, &tile) {
        tw_fetch_ahead(&tile, ROLE_GRAD, i);
        tw_fetch_ahead(&tile, ROLE_SLOT, i);
        tw_fetch_ahead(&tile, ROLE_SLOT + 1, i);
        const tw_values old = tw_load_values(&tile, &plan, i);
        const vec g = tw_condition_gradient(&plan, tw_load(&tile, ROLE_GRAD, i), old.iterate);
        *tw_in_window(&tile, PLANE_GRADIENT, i) = tw_can_rotate(g) ? g : (vec)0;
        *tw_in_window(&tile, PLANE_MEAN, i) = old.state.exp_avg;
        *tw_in_window(&tile, PLANE_MEAN_SQUARE, i) = old.state.exp_avg_sq;
    }
}

#include "step/update.cl"
