/* A lone work-item, as on a CPU, sums a band's columns on its way along the rows. */
#pragma once

#include "drivers/factors.cl"

#if GROUP_SIZE == 1
INLINE uint tw_first_band_from(const tw_factors *f, uint element)
{
    const uint row = tw_divide_up(element, f->columns);
    return row / f->rows * f->bands + tw_divide_up(row % f->rows, BAND_ROWS);
}

INLINE void tw_sweep_row(const tw_tile *tile, const tw_plan *plan, const tw_factors *f, uint row)
{
    const uint band = row / f->rows * f->bands + row % f->rows / BAND_ROWS;
    const bool opens_band = row % f->rows % BAND_ROWS == 0;
    global float *parts = f->column_parts + band * f->columns;
    vec mean = 0;
    for (uint column = 0; column < f->columns; column += WIDTH) {
        tw_fetch_ahead(tile, ROLE_GRAD, row * f->columns + column);
        const vec g = tw_gradient_at(tile, plan, f, row, column);
        mean = tw_add_share_of_square(mean, 1.0F / f->columns, g);
        const uint left = f->columns - column;
        const vec part = opens_band ? (vec)0 : tw_load_floats(parts + column, left);
        tw_store_floats(parts + column, left, tw_add_share_of_square(part, 1.0F / f->rows, g));
    }
    tw_update_row(plan, f, row, tw_sum_lanes(mean));
}

/* A tile takes the bands that begin in it. */
kernel void tw_sum_factors(BANK_ARGUMENTS)
{
    OPEN_PLANNED_TILE()
    const tw_factors f = tw_factors_of(&tile);
    const uint first = tw_first_band_from(&f, tile.begin), end = tw_first_band_from(&f, tile.end);
    FOR_EACH_OF (row, tw_first_row_of(&f, first), tw_first_row_of(&f, end))
        tw_sweep_row(&tile, &plan, &f, row);
    FOR_EACH_OF (band, first, end)
        tw_sum_rows(&f, band);
}

kernel void tw_finish_factors(BANK_ARGUMENTS)
{
    OPEN_TENSOR()
    const tw_factors f = tw_factors_of(&tile);
    if (!tw_takes_step(&tile, ledger, launch) || tw_part(&tile) >= f.matrices * f.across)
        return;
    OPEN_PLAN(true)
    FOR_EACH_JOB (job, &tile, f.matrices * f.across)
        tw_update_columns(&plan, &f, job / f.across, job % f.across * WIDTH, f.bands);
}
#endif
