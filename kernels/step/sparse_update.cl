/* The step over the rows that a sparse gradient names. */
#pragma once

#include "step/element.cl"
#include "step/sparse.cl"

#define PREFETCH_VECTORS 8

/* The rows of a long table are in no cache, and a CPU would wait for them one by one. */
INLINE void tw_fetch_row_ahead(const tw_tile *table, const tw_plan *plan, uint job)
{
#if HAS_CACHE_HINTS
    const uint later = job + PREFETCH_VECTORS, entry = later / tw_vectors_in_row(table);
    if (entry < table->tensor.entries) {
        const tw_tile row = tw_narrow_to(table, tw_sorted_entries(table)[entry]);
        tw_fetch_inputs_ahead(&row, plan, later % tw_vectors_in_row(table) * WIDTH);
    }
#endif
}

INLINE void tw_update_rows(const tw_tile *table, const tw_plan *plan, bool zero_grad,
                           tw_tally *tally)
{
    FOR_EACH_ROW_VECTOR (job, table) {
        tw_fetch_row_ahead(table, plan, job);
        const tw_row_vector at = tw_open_job(table, job);
        const vec gradient = tw_sum_repeats(table, &at, zero_grad);
        if (tw_acts_for_row(table, &at))
            tw_update_vector(&at.row, plan, at.column, gradient, tally);
    }
}

/* It clears the entries on its way, since other work-groups may be reading those of this tile. */
INLINE void tw_observe_skipped_rows(const tw_tile *table, bool zero_grad, tw_monitor *monitor)
{
    FOR_EACH_ROW_VECTOR (job, table) {
        const tw_row_vector at = tw_open_job(table, job);
        const vec gradient = tw_sum_repeats(table, &at, zero_grad);
        if (tw_acts_for_row(table, &at))
            tw_observe_skipped(monitor, &at.row, at.column, gradient);
    }
}

kernel void tw_update_bank(BANK_ARGUMENTS)
{
    OPEN_TILE()
    OPEN_PENDING_CODES(tile)
    global const tw_settings *settings = &groups[tile.tensor.group];
    local tw_shared_plan shared;
    tw_plan plan;
    const bool steps =
        tw_begin_step(&plan, &shared, &tile, settings, before, after, ledger, launch);
    tw_tally tally = {0};
    if (steps)
        tw_update_rows(&tile, &plan, settings->zero_grad, &tally);
    else if (MONITORED && !tile.tensor.rests)
        tw_observe_skipped_rows(&tile, settings->zero_grad, &tally.monitor);
    else if (settings->zero_grad)
        tw_clear_entries(&tile);
    tw_report_held(ledger, &tile, tally.held);
#if MONITORED
    local float4 sums[GROUP_SIZE];
    tw_leave_norms(&tally.monitor, &tile, false, tw_unscale(settings, ledger, launch), tiles, sums);
#endif
#if PENDING_ROLES
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    const uint jobs = FORMAT_BLOCK / WIDTH; /* in a block */
    FOR_EACH_OF (block, tw_part(&tile) * JOBS_IN_TILE / jobs,
                 steps ? tw_end_of_jobs(&tile) / jobs : 0) {
        const tw_row_vector at = tw_open_job(&tile, block * jobs);
        if (tw_acts_for_row(&tile, &at))
            tw_complete_block(&at.row, &plan, at.column);
    }
#endif
}
