/* Passes over a sparse gradient alone. */
#pragma once

#include "norms/measure.cl"
#include "step/sparse_sort.cl"

#if GROUP_SIZE > 1
/* Each round is one level of the tree over a row's runs. A job is one vector of one of the places
 * that tw_run_sum has. */
kernel void tw_sum_runs(BANK_ARGUMENTS)
{
    OPEN_TENSOR()
    const uint count = tile.tensor.rests ? 0 : tile.tensor.entries,
               across = tw_vectors_in_row(&tile);
    ulong stride = 1; /* the entries in each term of this round */
    for (uint round = 0; round < launch.round; round++)
        stride *= FAN_IN;

    FOR_EACH_JOB (job, &tile, 2 * tw_divide_up(count, FAN_IN) * across) {
        const uint begin = job / across / 2 * FAN_IN, column = job % across * WIDTH;
        const bool is_first = job / across % 2;
        const uint member = is_first ? min(begin + FAN_IN, count) - 1 : begin;
        const uint row = tw_sorted_entries(&tile)[member].row,
                   first = tw_first_repeat(&tile, member);
        const uint k = begin + first % FAN_IN;
        if ((k == first) != is_first || k < first || !tw_is_in_row(&tile, k, row) ||
            !tw_has_runs(&tile, first) || (k - first) & (stride * FAN_IN - 1))
            continue;
        global vec *sum = tw_run_sum(&tile, k, is_first, column);
        vec total = launch.round == 0 ? tw_sum_run(&tile, k, column, false) : *sum;
        for (uint term = 1;
             launch.round > 0 && term < FAN_IN && tw_is_in_row(&tile, k + term * stride, row);
             term++)
            total += *tw_run_sum(&tile, k + term * stride, false, column);
        *sum = total;
    }
}
#endif

kernel void tw_measure(BANK_ARGUMENTS)
{
    local float4 sums[GROUP_SIZE];
    OPEN_TILE()
    if (!tw_is_measured(&tile, groups))
        tile.tensor.entries = 0;

    tw_squares squares = {(vec)0, (vec)0, (vec)0};
    FOR_EACH_ROW_VECTOR (job, &tile) {
        const tw_row_vector at = tw_open_job(&tile, job);
        if (tw_acts_for_row(&tile, &at))
            tw_add_squares(&squares, tw_sum_repeats(&tile, &at, false));
    }
    const float4 sum = tw_sum_group(tw_total_squares(squares), sums);
    if (get_local_id(0) == 0)
        tw_leave_squares(&tile, sum, launch, tiles, groups, ledger);
}

kernel void tw_zero_grad(BANK_ARGUMENTS)
{
    OPEN_TILE()
    tw_clear_entries(&tile);
}
