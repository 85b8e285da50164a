/* Sparse tensors. Their gradient is a list of entries, each a row's index and its values. Once the
 * entries are sorted, the first of each row sums its repeats and acts for them all. */
#pragma once

#include "common/rounds.h"
#include "step/storage.cl"

#define JOBS_IN_TILE (TILE_SIZE / WIDTH)

typedef struct {
    uint row; /* the tensor's row count, for an index out of range */
    uint entry;
} tw_sorted;

/* Two lists of as many as the tensor has entries, of which the first ends up sorted. */
INLINE global tw_sorted *tw_sorted_entries(const tw_tile *tile)
{
    return (global tw_sorted *)tile->scratch + tile->tensor.scratch;
}

/* A job is one vector of one sorted entry. */
INLINE uint tw_vectors_in_row(const tw_tile *tile)
{
    return tw_divide_up(tile->tensor.row_length, WIDTH);
}

INLINE uint tw_end_of_jobs(const tw_tile *tile)
{
    return min((tw_part(tile) + 1) * JOBS_IN_TILE, tile->tensor.entries * tw_vectors_in_row(tile));
}

#define FOR_EACH_ROW_VECTOR(job, tile)                                                             \
    FOR_EACH_OF (job, tw_part(tile) * JOBS_IN_TILE, tw_end_of_jobs(tile))

/* One row as a tensor of its own, with one entry as its gradient. */
INLINE tw_tile tw_narrow_to(const tw_tile *table, tw_sorted at)
{
    tw_tile row = *table;
    row.is_row = true;
    const uint length = row.tensor.count = table->tensor.row_length;
    row.tensor.first = at.row * ((length + 15) / 16 * 16); /* for random bits */
    row.tensor.offsets[ROLE_PARAM] += at.row * length;
    row.tensor.offsets[SPACE_STATE] += at.row * length;
    row.tensor.offsets[ROLE_GRAD] += at.entry * length;
    return row;
}

INLINE bool tw_is_in_row(const tw_tile *table, ulong k, uint row)
{
    return k < table->tensor.entries && tw_sorted_entries(table)[k].row == row;
}

/* Where the row of the sorted entry `k` first appears. */
INLINE uint tw_first_repeat(const tw_tile *table, uint k)
{
    global const tw_sorted *sorted = tw_sorted_entries(table);
    const uint row = sorted[k].row;
    for (uint stride = 1U << (31 - clz(k | 1)); stride > 0; stride /= 2)
        k -= stride <= k && sorted[k - stride].row == row ? stride : 0;
    return k;
}

/* A run is FAN_IN repeats from the sorted entry `first`, or as many as are left. */
INLINE vec tw_sum_run(const tw_tile *table, uint first, uint column, bool clears)
{
    global const tw_sorted *sorted = tw_sorted_entries(table);
    const uint row = sorted[first].row, end = min(first + FAN_IN, table->tensor.entries);
    vec sum = 0;
    for (uint k = first; k < end && sorted[k].row == row; k++) {
        const tw_tile repeat = tw_narrow_to(table, sorted[k]);
        sum += tw_load(&repeat, ROLE_GRAD, column);
        if (clears)
            tw_store_nearest(&repeat, ROLE_GRAD, column, 0);
    }
    return sum;
}

/* A padding token can be named a million times, which one running sum would get 1% wrong. So a row
 * with several runs is summed as a tree, of the same shape on every device. */
INLINE bool tw_has_runs(const tw_tile *table, uint first)
{
    return tw_is_in_row(table, first + FAN_IN, tw_sorted_entries(table)[first].row);
}

#if GROUP_SIZE > 1
/* The sum of the run from `k`, after the lists. Of the runs that begin in any FAN_IN entries, one
 * at most is a row's first, and one at most is not. */
INLINE global vec *tw_run_sum(const tw_tile *table, uint k, bool is_first, uint column)
{
    global vec *sums = (global vec *)(tw_sorted_entries(table) +
                                      (ulong)tw_divide_up(table->tensor.entries, 4) * 8);
    return sums + (k / FAN_IN * 2 + is_first) * tw_vectors_in_row(table) + column / WIDTH;
}

/* tw_sum_runs has been here, and each entry is cleared by its own job. */
INLINE vec tw_sum_tree(const tw_tile *table, uint first, uint column, bool clears)
{
    return *tw_run_sum(table, first, true, column);
}
#else
#define TREE_LEVELS 5

INLINE vec tw_sum_tree(const tw_tile *table, uint first, uint column, bool clears)
{
    const uint row = tw_sorted_entries(table)[first].row;
    vec sums[TREE_LEVELS], total = 0;
    for (uint level = 0; level < TREE_LEVELS; level++)
        sums[level] = 0;
    for (uint k = first, runs = 1; tw_is_in_row(table, k, row); k += FAN_IN, runs++) {
        sums[0] += tw_sum_run(table, k, column, clears);
        for (uint level = 0, full = runs; full % FAN_IN == 0; level++, full /= FAN_IN) {
            sums[level + 1] += sums[level];
            sums[level] = 0;
        }
    }
    for (uint level = 0; level < TREE_LEVELS; level++)
        total += sums[level];
    return total;
}
#endif

typedef struct {
    tw_tile row;
    uint k, column; /* the sorted entry, and the place in its row */
    bool is_first;
} tw_row_vector;

INLINE tw_row_vector tw_open_job(const tw_tile *table, uint job)
{
    global const tw_sorted *sorted = tw_sorted_entries(table);
    tw_row_vector at;
    at.k = job / tw_vectors_in_row(table);
    at.column = (job - at.k * tw_vectors_in_row(table)) * WIDTH;
    at.is_first = at.k == 0 || sorted[at.k - 1].row != sorted[at.k].row;
    at.row = tw_narrow_to(table, sorted[at.k]);
    at.row.first_pending = at.column - job % JOBS_IN_TILE * WIDTH;
    return at;
}

/* False for a repeat, and for an index out of range. */
INLINE bool tw_acts_for_row(const tw_tile *table, const tw_row_vector *at)
{
    return at->is_first && tw_sorted_entries(table)[at->k].row < table->tensor.row_count;
}

/* Only a row's first entry gets the sum. */
INLINE vec tw_sum_repeats(const tw_tile *table, const tw_row_vector *at, bool clears)
{
    if (GROUP_SIZE > 1 && clears &&
        tw_has_runs(table, at->is_first ? at->k : tw_first_repeat(table, at->k)))
        tw_store_nearest(&at->row, ROLE_GRAD, at->column, 0);
    if (!at->is_first)
        return 0;
    return USUALLY(!tw_has_runs(table, at->k)) ? tw_sum_run(table, at->k, at->column, clears)
                                               : tw_sum_tree(table, at->k, at->column, clears);
}

INLINE void tw_clear_entries(const tw_tile *table)
{
    FOR_EACH_ROW_VECTOR (job, table) {
        const uint entry = job / tw_vectors_in_row(table);
        const tw_tile row = tw_narrow_to(table, (tw_sorted){0, entry});
        tw_store_nearest(&row, ROLE_GRAD, (job - entry * tw_vectors_in_row(table)) * WIDTH, 0);
    }
}
