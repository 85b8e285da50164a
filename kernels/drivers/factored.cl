/* The factored driver. A tensor is a stack of matrices in its last two sizes. Each keeps a moving
 * mean square of the gradient for each row and each column, which make an element's
 * row * column / (the mean of the rows). The rule gets 1 over the root of that, as a product
 * of three scales, which spares it a root and a division. */
#pragma once

#include "step/values.cl"

/* The weight of a new square in the factors, and the least that the mean of the rows counts as. */
float rule_intake(Step step);
float rule_least_mean(Step step);

typedef struct {
    uint rows, columns, bands; /* of one matrix */
    uint matrices;
    global float *row_var, *col_var;
    /* In the scratch. Each band has its part of the columns' and the rows' means. Once summed, a
     * matrix's first parts make way for its columns' scales and its own. */
    global float *column_parts, *row_parts, *row_scales;
} tw_factors;

INLINE tw_factors tw_factors_of(const tw_tile *tile)
{
    tw_factors f;
    f.rows = max(tile->tensor.matrix_rows, 1U);
    f.columns = max(tile->tensor.matrix_columns, 1U);
    f.bands = tw_divide_up(f.rows, BAND_ROWS);
    f.matrices = tile->tensor.count / (f.rows * f.columns);
    f.row_var = (global float *)tile->roles[ROLE_ROW_VAR] + tw_place(tile, ROLE_ROW_VAR, 0);
    f.col_var = (global float *)tile->roles[ROLE_COL_VAR] + tw_place(tile, ROLE_COL_VAR, 0);
    f.column_parts = (global float *)tile->scratch + tile->tensor.scratch;
    f.row_parts = f.column_parts + f.matrices * f.bands * f.columns;
    f.row_scales = f.row_parts + f.matrices * f.bands;
    return f;
}

INLINE vec tw_load_floats(global const float *at, uint count)
{
    return as_vec(tw_load_uint((global const uint *)at, true, min(count, (uint)WIDTH)));
}

INLINE void tw_store_floats(global float *at, uint count, vec x)
{
    tw_store_uint((global uint *)at, true, min(count, (uint)WIDTH), as_uvec(x));
}

INLINE vec tw_scales_at(const tw_tile *tile, uint i)
{
    const tw_factors f = tw_factors_of(tile);
    uint row = i / f.columns, column = i % f.columns, matrix = row / f.rows;
    if (USUALLY(column + WIDTH <= f.columns))
        return f.row_scales[row] * f.row_parts[matrix * f.bands] *
               tw_load_floats(f.column_parts + matrix * f.bands * f.columns + column, WIDTH);

    tw_lanes_of_uint scales = {(uvec)0};
    for (uint lane = 0; lane < WIDTH; lane++) {
        if (lane < tw_lanes_at(tile, i))
            scales.lane[lane] = as_uint(f.row_scales[row] * f.row_parts[matrix * f.bands] *
                                        f.column_parts[matrix * f.bands * f.columns + column]);
        column = column + 1 < f.columns ? column + 1 : 0;
        row += column == 0;
        matrix += row == (matrix + 1) * f.rows;
    }
    return as_vec(scales.whole);
}

/* Whether an element's share of its row's and its column's mean square is finite. One whose share
 * is not stays out of the factors, and so has to be held back. */
INLINE ivec tw_fits_factors(const tw_tile *tile, vec g)
{
    const float fewest = min(tile->tensor.matrix_rows, tile->tensor.matrix_columns);
    return magnitude(g) <= sqrt(FLT_MAX) * sqrt(fewest);
}

#define PRECONDITION tw_factor_scales

INLINE vec tw_factor_scales(const tw_tile *tile, uint i, vec g)
{
    if (!FACTORED)
        return 0;
    return tw_fits_factors(tile, g) ? tw_scales_at(tile, i) : (vec)NAN;
}

/* Bands and rows are numbered through the whole stack. */
INLINE uint tw_first_band_from(const tw_factors *f, uint element)
{
    const uint row = tw_divide_up(element, f->columns);
    return row / f->rows * f->bands + tw_divide_up(row % f->rows, BAND_ROWS);
}

INLINE uint tw_first_row_of(const tw_factors *f, uint band)
{
    return band / f->bands * f->rows + band % f->bands * BAND_ROWS;
}

INLINE vec tw_gradient_at(const tw_tile *tile, const tw_plan *plan, const tw_factors *f, uint row,
                          uint column)
{
    tw_tile line = *tile;
    line.is_row = true;
    line.tensor.count = (row + 1) * f->columns;
    const uint i = row * f->columns + column;
    vec w = 0;
    if (plan->coupled_decay != 0)
        w = tw_load_values(&line, plan, i).iterate;
    const vec g = tw_condition_gradient(plan, tw_load(&line, ROLE_GRAD, i), w);
    return tw_fits_factors(tile, g) ? g : (vec)0;
}

/* Means are summed from scaled terms, so they overflow by rounding at most. */
INLINE vec tw_next_factor(const tw_plan *plan, vec factor, vec mean)
{
    return min(blend(factor, min(mean, FLT_MAX), rule_intake(plan->step)), FLT_MAX);
}

INLINE vec tw_scale_of(vec factor)
{
    return 1 / sqrt(larger(factor, FLT_MIN));
}

/* A lone work-item sums a band's columns on its way along the rows. A group sums them afterwards,
 * from the cache. */
#define IN_ONE_SWEEP (GROUP_SIZE == 1)

INLINE void tw_update_row(const tw_tile *tile, const tw_plan *plan, const tw_factors *f, uint row)
{
    const uint band = row / f->rows * f->bands + row % f->rows / BAND_ROWS;
    const bool opens_band = row % f->rows % BAND_ROWS == 0;
    global float *parts = f->column_parts + band * f->columns;
    vec mean = 0;
    for (uint column = 0; column < f->columns; column += WIDTH) {
        tw_fetch_ahead(tile, ROLE_GRAD, row * f->columns + column);
        const vec g = tw_gradient_at(tile, plan, f, row, column);
        mean = tw_add_share_of_square(mean, 1.0F / f->columns, g);
        if (IN_ONE_SWEEP) {
            const uint left = f->columns - column;
            const vec part = opens_band ? (vec)0 : tw_load_floats(parts + column, left);
            tw_store_floats(parts + column, left, tw_add_share_of_square(part, 1.0F / f->rows, g));
        }
    }
    const vec factor = tw_next_factor(plan, f->row_var[row], tw_sum_lanes(mean));
    f->row_var[row] = factor.s0;
    f->row_scales[row] = tw_scale_of(factor).s0;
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

INLINE void tw_sum_rows(const tw_factors *f, uint band)
{
    float part = 0;
    for (uint row = tw_first_row_of(f, band), end = tw_first_row_of(f, band + 1); row < end; row++)
        part = fma(1.0F / f->rows, f->row_var[row], part);
    f->row_parts[band] = part;
}

/* A tile takes the bands that begin in it. */
kernel void tw_sum_factors(BANK_ARGUMENTS)
{
    OPEN_PLANNED_TILE()
    const tw_factors f = tw_factors_of(&tile);
    const uint first = tw_first_band_from(&f, tile.begin), end = tw_first_band_from(&f, tile.end);
    FOR_EACH_OF (row, tw_first_row_of(&f, first), tw_first_row_of(&f, end))
        tw_update_row(&tile, &plan, &f, row);
#if !IN_ONE_SWEEP
    const uint across = tw_divide_up(f.columns, WIDTH);
    FOR_EACH_OF (job, first * across, end * across)
        tw_sum_columns(&tile, &plan, &f, job / across, job % across * WIDTH);
    barrier(CLK_GLOBAL_MEM_FENCE);
#endif
    FOR_EACH_OF (band, first, end)
        tw_sum_rows(&f, band);
}

INLINE void tw_update_columns(const tw_plan *plan, const tw_factors *f, uint matrix, uint column)
{
    const uint left = f->columns - column;
    vec mean = 0;
    for (uint band = matrix * f->bands; band < (matrix + 1) * f->bands; band++)
        mean += tw_load_floats(f->column_parts + band * f->columns + column, left);
    global float *factors = f->col_var + matrix * f->columns + column;
    const vec factor = tw_next_factor(plan, tw_load_floats(factors, left), mean);
    tw_store_floats(factors, left, factor);
    tw_store_floats(f->column_parts + matrix * f->bands * f->columns + column, left,
                    tw_scale_of(factor));
}

INLINE void tw_scale_matrix(const tw_plan *plan, const tw_factors *f, uint matrix)
{
    float mean = 0;
    for (uint band = matrix * f->bands; band < (matrix + 1) * f->bands; band++)
        mean += f->row_parts[band];
    f->row_parts[matrix * f->bands] = sqrt(clamp(mean, rule_least_mean(plan->step), FLT_MAX));
}

kernel void tw_finish_factors(BANK_ARGUMENTS)
{
    OPEN_PLANNED_TILE()
    if (tile.end == tile.begin)
        return;
    const tw_factors f = tw_factors_of(&tile);
    const uint across = tw_divide_up(f.columns, WIDTH);
    FOR_EACH_JOB (job, &tile, f.matrices * across)
        tw_update_columns(&plan, &f, job / across, job % across * WIDTH);
    FOR_EACH_JOB (matrix, &tile, f.matrices)
        tw_scale_matrix(&plan, &f, matrix);
}

#include "drivers/norms.cl"
