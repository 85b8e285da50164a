/* The step: one launch for all the tensors and groups of a bank. */
#pragma once

#include "step/element.cl"

/* Rows that the mask leaves out cost no traffic, once every role holds values of its own. */
INLINE bool tw_is_masked_out(const tw_tile *tile, const tw_plan *plan, uint i)
{
    return tw_has(tile, ROLE_ROWS) && plan->initialised == plan->next.initialised &&
           !tw_any_lane(tw_live_lanes(tile, i));
}

kernel void tw_update_bank(BANK_ARGUMENTS)
{
    OPEN_TILE()
    global const tw_settings *settings = &groups[tile.tensor.group];
    const bool zero_grad = settings->zero_grad;
    tw_plan plan;
    if (!tw_begin_step(&plan, &tile, settings, before, after, ledger, launch)) {
        if (zero_grad)
            tw_clear_gradient(&tile);
        return;
    }

    uint held = 0;
    FOR_EACH_VECTOR (i, &tile) {
        tw_fetch_inputs_ahead(&tile, &plan, i);
        if (STEPS_AVERAGE(&tile))
            tw_fetch_ahead(&tile, ROLE_AVERAGE, i);
        if (!tw_is_masked_out(&tile, &plan, i))
            held += tw_update_vector(&tile, &plan, i, tw_load(&tile, ROLE_GRAD, i));
        if (zero_grad)
            tw_store_nearest(&tile, ROLE_GRAD, i, 0);
    }
    tw_report_held(ledger, &tile, held);
}
