/* The matrix driver. The first of the rule's pair goes to the scratch, a window of the bank at a
 * time. host/drivers/matrix.c has it made orthogonal there, and the rule gets the result. */
#pragma once

#include "step/values.cl"

/* A window may begin and end within a tile. */
INLINE void tw_narrow_to_window(tw_tile *tile, tw_launch launch)
{
    const uint first = tile->tensor.offsets[SPACE_STATE];
    tile->begin = max(tile->begin, sub_sat(launch.window_begin, first));
    tile->end = min(tile->end, sub_sat(launch.window_end, first));
    tile->tensor.scratch = first - launch.window_begin; /* modulo 2^32 */
}

INLINE global vec *tw_matrix_at(const tw_tile *tile, uint i)
{
    return (global vec *)((global float *)tile->scratch + ((uint)tile->tensor.scratch + i));
}

#define NARROW tw_narrow_to_window
#define PRECONDITION(tile, i, g) *tw_matrix_at(tile, i)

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
        *tw_matrix_at(&tile, i) = tw_only_finite(&tile, i, pair.first);
    }
}

#include "step/update.cl"
