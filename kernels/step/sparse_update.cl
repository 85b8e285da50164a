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

kernel void tw_update_bank(BANK_ARGUMENTS)
{
    OPEN_TILE()
    global const tw_settings *settings = &groups[tile.tensor.group];
    tw_plan plan;
    if (!tw_begin_step(&plan, &tile, settings, before, after, ledger, launch)) {
        if (settings->zero_grad)
            tw_clear_entries(&tile);
        return;
    }

    uint held = 0;
    FOR_EACH_ROW_VECTOR (job, &tile) {
        tw_fetch_row_ahead(&tile, &plan, job);
        tw_row_vector at;
        if (tw_sum_repeats(&at, &tile, job, settings->zero_grad))
            held += tw_update_vector(&at.row, &plan, at.column, at.gradient);
    }
    tw_report_held(ledger, &tile, held);
}
