/* On a GPU no work-item sums more than FAN_IN terms, whatever the matrices' shape. A row's terms
 * are dealt out to strips, and a column's to bands. Rounds then fold those parts. */
#pragma once

#include "drivers/factors.cl"

#if GROUP_SIZE > 1
INLINE void tw_sum_strip(const tw_tile *tile, const tw_plan *plan, const tw_factors *f, uint strip)
{
    const uint strips = f->strips;
    vec part = 0;
    for (uint column = strip % strips * WIDTH; column < f->columns; column += strips * WIDTH)
        part = tw_add_share_of_square(part, 1.0F / f->columns,
                                      tw_gradient_at(tile, plan, f, strip / strips, column));
    f->strip_parts[strip] = tw_sum_lanes(part);
}

INLINE void tw_sum_columns(const tw_tile *tile, const tw_plan *plan, const tw_factors *f, uint band,
                           uint column)
{
    vec part = 0;
    for (uint row = tw_first_row_of(f, band), end = tw_first_row_of(f, band + 1); row < end; row++)
        part = tw_add_share_of_square(part, 1.0F / f->rows,
                                      tw_gradient_at(tile, plan, f, row, column));
    tw_store_floats(f->column_parts + band * f->columns + column, f->columns - column, part);
}

/* A tensor's tiles share `count` jobs in order, so that a cache serves the second reading. Each
 * gets a job for every work-item, or none. */
INLINE uint tw_first_job(const tw_tile *tile, uint count, uint tiles_on)
{
    const ulong shares = tw_divide_up(count, GROUP_SIZE);
    return min((uint)(shares * (tw_part(tile) + tiles_on) / tile->tensor.tile_count) * GROUP_SIZE,
               count);
}

kernel void tw_sum_factors(BANK_ARGUMENTS)
{
    OPEN_TILE()
    const tw_factors f = tw_factors_of(&tile);
    const uint strips = f.matrices * f.rows * f.strips, stacks = f.matrices * f.bands * f.across;
    const uint first_strip = tw_first_job(&tile, strips, 0),
               end_strip = tw_first_job(&tile, strips, 1);
    const uint first_stack = tw_first_job(&tile, stacks, 0),
               end_stack = tw_first_job(&tile, stacks, 1);
    const bool has_work = tw_takes_step(&tile, ledger, launch) &&
                          (first_strip < end_strip || first_stack < end_stack);
    OPEN_PLAN(has_work)
    if (!has_work)
        return;
    FOR_EACH_OF (strip, first_strip, end_strip)
        tw_sum_strip(&tile, &plan, &f, strip);
    FOR_EACH_OF (stack, first_stack, end_stack)
        tw_sum_columns(&tile, &plan, &f, stack / f.across, stack % f.across * WIDTH);
}

/* An array of `outer` by `count` by `inner` parts, which is summed along its middle. */
typedef struct {
    global float *parts;
    uint outer, count, inner;
} tw_parts;

INLINE float tw_sum_every(global const float *parts, uint stride, uint end)
{
    float sum = 0;
    for (uint at = 0; at < end; at += stride)
        sum += parts[at];
    return sum;
}

/* Adds the later parts to the first ones, in the array's round `fold`. */
INLINE void tw_fold(const tw_tile *tile, tw_parts of, uint fold)
{
    if (fold >= tw_folds(of.count))
        return;
    const uint left = tw_parts_after(of.count, fold) * of.inner,
               kept = tw_parts_after(of.count, fold + 1) * of.inner;
    FOR_EACH_JOB (job, tile, of.outer * kept) {
        global float *first = of.parts + job / kept * of.count * of.inner + job % kept;
        *first = tw_sum_every(first, kept, left - job % kept);
    }
}

/* The rows are finished first, since the columns need the mean of their new factors.
 * host/drivers/factored.c counts these rounds and their jobs. */
kernel void tw_finish_factors(BANK_ARGUMENTS)
{
    OPEN_TENSOR()
    OPEN_PLAN(true)
    if (!tw_takes_step(&tile, ledger, launch))
        return;
    const tw_factors f = tw_factors_of(&tile);
    const uint round = launch.round, strips = f.strips, all_rows = f.matrices * f.rows;
    const uint band_folds = tw_folds(f.bands), last_bands = tw_parts_after(f.bands, band_folds);
    const uint strip_folds = tw_folds(strips), last_strips = tw_parts_after(strips, strip_folds);

    tw_fold(&tile, (tw_parts){f.column_parts, f.matrices, f.bands, f.columns}, round);

    if (round < strip_folds)
        tw_fold(&tile, (tw_parts){f.strip_parts, all_rows, strips, 1}, round);
    else if (round == strip_folds)
        FOR_EACH_JOB (row, &tile, all_rows)
            tw_update_row(&plan, &f, row,
                          tw_sum_every(f.strip_parts + row * strips, 1, last_strips));
    else if (round == strip_folds + 1)
        FOR_EACH_JOB (band, &tile, f.matrices * f.bands)
            tw_sum_rows(&f, band);
    else if (round < strip_folds + 2 + band_folds)
        tw_fold(&tile, (tw_parts){f.row_parts, f.matrices, f.bands, 1}, round - strip_folds - 2);
    else if (round == strip_folds + 2 + band_folds)
        FOR_EACH_JOB (job, &tile, f.matrices * f.across)
            tw_update_columns(&plan, &f, job / f.across, job % f.across * WIDTH, last_bands);
}
#endif
