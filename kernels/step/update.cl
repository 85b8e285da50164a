/* The step: one launch for all the tensors and groups of a bank. */
#pragma once

#include "step/stretches.cl"

/* A driver defines these before it includes this file, if it has its own. */
#ifndef NARROW
#define NARROW(tile, launch)
#endif

#ifndef LEAVE_TALLY
#define LEAVE_TALLY(tally, tile, launch, scratch)
#endif

/* The elements that are stored together. */
#define STORED_TOGETHER (PENDING_ROLES ? FORMAT_BLOCK : WIDTH)

/* Rows that the mask leaves out cost no traffic but their average's, once every role holds values
 * of its own. */
INLINE bool tw_is_masked_out(const tw_tile *tile, const tw_plan *plan, uint i)
{
    if (!tw_has(tile, ROLE_ROWS) || plan->initialised != tile->tensor.roles)
        return false;
    const tw_bytes flags = tile->roles[ROLE_ROWS] + tile->tensor.offsets[ROLE_ROWS];
    const uint first = i / STORED_TOGETHER * STORED_TOGETHER, length = tile->tensor.row_length;
    const uint end = tile->tensor.first + min(first + STORED_TOGETHER, tile->tensor.count);
    uint live = 0;
    for (uint row = (tile->tensor.first + first) / length; row * length < end; row++)
        live |= flags[row];
    return !live;
}

INLINE void tw_update_tile(tw_tile *tile, const tw_plan *plan, bool zero_grad, tw_tally *tally)
{
    if (PENDING_ROLES) {
        tile->first_pending = tile->begin;
        tile->end = tw_divide_up(tile->end, FORMAT_BLOCK) * FORMAT_BLOCK;
    }
    tw_update_stretches(tile, plan, zero_grad, tally);
    FOR_EACH_VECTOR (i, tile) {
        tw_fetch_inputs_ahead(tile, plan, i);
        if (STEPS_AVERAGE(tile))
            tw_fetch_ahead(tile, ROLE_AVERAGE, i);
        const bool updates = !tw_is_masked_out(tile, plan, i);
        const vec gradient = updates ? tw_load(tile, ROLE_GRAD, i) : (vec)0;
        if (zero_grad)
            tw_store_nearest(tile, ROLE_GRAD, i, 0);
        if (updates)
            tw_update_vector(tile, plan, i, gradient, tally);
        else
            tw_idle_vector(tile, plan, i);
    }
}

kernel void tw_update_bank(BANK_ARGUMENTS)
{
    OPEN_TILE()
    NARROW(&tile, launch);
    OPEN_PENDING_CODES(tile)
    global const tw_settings *settings = &groups[tile.tensor.group];
    const bool zero_grad = settings->zero_grad;
    local tw_shared_plan shared;
    tw_plan plan;
    const bool steps =
        tw_begin_step(&plan, &shared, &tile, settings, before, after, ledger, launch);
    const bool continues = tile.begin != tw_part(&tile) * TILE_SIZE;
    tw_tally tally = {0};
    if (MONITORED && !steps && !tile.tensor.rests)
        FOR_EACH_VECTOR (i, &tile)
            tw_observe_skipped(&tally.monitor, &tile, i, tw_load(&tile, ROLE_GRAD, i));
    if (steps)
        tw_update_tile(&tile, &plan, zero_grad, &tally);
    else if (zero_grad)
        tw_clear_gradient(&tile);
    if (tw_idles(&tile, &before[tile.index], ledger, launch) && tw_keeps_average_current(&tile))
        FOR_EACH_VECTOR (i, &tile)
            tw_idle_vector(&tile, &plan, i);
    tw_report_held(ledger, &tile, tally.held);
    local float4 sums[GROUP_SIZE];
    LEAVE_TALLY(&tally, &tile, launch, sums);
#if MONITORED
    tw_leave_norms(&tally.monitor, &tile, continues, tw_unscale(settings, ledger, launch), tiles,
                   sums);
#endif
#if PENDING_ROLES
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    FOR_EACH_OF (block, tile.begin / FORMAT_BLOCK, steps ? tile.end / FORMAT_BLOCK : 0)
        if (!tw_is_masked_out(&tile, &plan, block * FORMAT_BLOCK))
            tw_complete_block(&tile, &plan, block * FORMAT_BLOCK);
#endif
}
