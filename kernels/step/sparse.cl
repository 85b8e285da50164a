/* Sparse tensors. Their gradient is a list of entries, each a row's index and its values. Once the
 * entries are sorted, the first of each row sums its repeats and acts for them all. */
#pragma once

#include "step/storage.cl"

#define REPEATS_IN_RUN 64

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

#define FOR_EACH_ROW_VECTOR(job, tile)                                                             \
    FOR_EACH_JOB (job, tile, (tile)->tensor.entries * tw_vectors_in_row(tile))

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

typedef struct {
    tw_tile row;
    uint column;
    vec gradient;
} tw_row_vector;

/* False for a repeat, and for an index out of range. */
INLINE bool tw_sum_repeats(tw_row_vector *out, const tw_tile *table, uint job, bool clears)
{
    global const tw_sorted *sorted = tw_sorted_entries(table);
    const uint first = job / tw_vectors_in_row(table), row = sorted[first].row;
    if (first > 0 && sorted[first - 1].row == row)
        return false;
    out->row = tw_narrow_to(table, sorted[first]);
    out->column = (job - first * tw_vectors_in_row(table)) * WIDTH;
    /* A padding token can be named a million times, which one running sum would get 1% wrong. */
    vec run = 0, sum = 0, lost = 0;
    for (uint k = first; k < table->tensor.entries && sorted[k].row == row; k++) {
        const tw_tile repeat = tw_narrow_to(table, sorted[k]);
        run += tw_load(&repeat, ROLE_GRAD, out->column);
        if (clears)
            tw_store_nearest(&repeat, ROLE_GRAD, out->column, 0);
        if ((k - first) % REPEATS_IN_RUN == REPEATS_IN_RUN - 1) {
            const vec term = run - lost, next = sum + term;
            lost = tw_is_finite(next) ? (next - sum) - term : (vec)0;
            sum = next;
            run = 0;
        }
    }
    out->gradient = sum + (run - lost);
    return row < table->tensor.row_count;
}

INLINE void tw_clear_entries(const tw_tile *table)
{
    FOR_EACH_ROW_VECTOR (job, table) {
        const uint entry = job / tw_vectors_in_row(table);
        const tw_tile row = tw_narrow_to(table, (tw_sorted){0, entry});
        tw_store_nearest(&row, ROLE_GRAD, (job - entry * tw_vectors_in_row(table)) * WIDTH, 0);
    }
}
