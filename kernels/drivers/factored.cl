/* The factored driver. Each matrix keeps a moving mean square of the gradient for each row and each
 * column, which make an element's row * column / (the mean of the rows). The rule gets 1 over the
 * root of that, as a product of two scales, which spares it a root and a division. */
#pragma once

#include "drivers/factors_in_one_sweep.cl"
#include "drivers/factors_in_rounds.cl"

INLINE vec tw_scales_at(const tw_tile *tile, uint i)
{
    const tw_factors f = tw_factors_of(tile);
    uint row = i / f.columns, column = i % f.columns, matrix = row / f.rows;
    if (USUALLY(column + WIDTH <= f.columns))
        return f.strip_parts[row * f.strips] *
               tw_load_floats(f.column_parts + matrix * f.bands * f.columns + column, WIDTH);

    tw_lanes_of_uint scales = {(uvec)0};
    for (uint lane = 0; lane < WIDTH; lane++) {
        if (lane < tw_lanes_at(tile, i))
            scales.lane[lane] = as_uint(f.strip_parts[row * f.strips] *
                                        f.column_parts[matrix * f.bands * f.columns + column]);
        column = column + 1 < f.columns ? column + 1 : 0;
        row += column == 0;
        matrix += row == (matrix + 1) * f.rows;
    }
    return as_vec(scales.whole);
}

#define PRECONDITION tw_factor_scales

INLINE void tw_factor_scales(State *state, const tw_tile *tile, uint i, vec g)
{
    if (HAS_SHAPED_STATE)
        state->tw_preconditioned = tw_fits_factors(tile, g) ? tw_scales_at(tile, i) : (vec)NAN;
}

#include "drivers/norms.cl"
