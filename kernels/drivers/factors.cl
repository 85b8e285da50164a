/* Adafactor's factors: where they lie, and how a step's gradient enters them. A tensor is a stack
 * of matrices in its last two sizes, whose rows are summed in bands. */
#pragma once

#include "common/rounds.h"
#include "step/values.cl"

/* The weight of a new square in the factors, and the least that the mean of the rows counts as. */
float rule_intake(Step step);
float rule_least_mean(Step step);

#define BAND_ROWS FAN_IN
#define ROLE_ROW_VAR ROLE_SHAPED
#define ROLE_COL_VAR (ROLE_SHAPED + 1)

typedef struct {
    uint rows, columns, bands; /* of one matrix */
    uint across;               /* the vectors in a row */
    uint strips;               /* the parts that a row is summed in */
    uint matrices;
    global float *row_var, *col_var;
    /* In the scratch. Each band has its part of the columns' and the rows' means, and each strip of
     * its row's. Once they are summed, the first part of each makes way for the scale. */
    global float *column_parts, *row_parts, *strip_parts;
} tw_factors;

INLINE tw_factors tw_factors_of(const tw_tile *tile)
{
    tw_factors f;
    f.rows = max(tile->tensor.matrix_rows, 1U);
    f.columns = max(tile->tensor.matrix_columns, 1U);
    f.bands = tw_divide_up(f.rows, BAND_ROWS);
    f.across = tw_divide_up(f.columns, WIDTH);
    f.strips = GROUP_SIZE > 1 ? tw_strips(f.across) : 1;
    f.matrices = tile->tensor.count / (f.rows * f.columns);
    f.row_var = (global float *)tile->roles[ROLE_ROW_VAR] + tw_place(tile, ROLE_ROW_VAR, 0);
    f.col_var = (global float *)tile->roles[ROLE_COL_VAR] + tw_place(tile, ROLE_COL_VAR, 0);
    f.column_parts = (global float *)tile->scratch + tile->tensor.scratch;
    f.row_parts = f.column_parts + f.matrices * f.bands * f.columns;
    f.strip_parts = f.row_parts + f.matrices * f.bands;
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

/* Whether an element's share of its row's and its column's mean square is finite. One whose share
 * is not stays out of the factors, and so has to be held back. */
INLINE ivec tw_fits_factors(const tw_tile *tile, vec g)
{
    const float fewest = min(tile->tensor.matrix_rows, tile->tensor.matrix_columns);
    return magnitude(g) <= sqrt(FLT_MAX) * sqrt(fewest);
}

/* Bands and rows are numbered through the whole stack. */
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

INLINE void tw_update_row(const tw_plan *plan, const tw_factors *f, uint row, float mean)
{
    const vec factor = tw_next_factor(plan, f->row_var[row], mean);
    f->row_var[row] = factor.s0;
    f->strip_parts[row * f->strips] = tw_scale_of(factor).s0;
}

INLINE void tw_sum_rows(const tw_factors *f, uint band)
{
    float part = 0;
    for (uint row = tw_first_row_of(f, band), end = tw_first_row_of(f, band + 1); row < end; row++)
        part = fma(1.0F / f->rows, f->row_var[row], part);
    f->row_parts[band] = part;
}

/* From the parts that are left in a matrix's first `bands`. The columns' scales take in the
 * matrix's own, the root of the mean of its rows. */
INLINE void tw_update_columns(const tw_plan *plan, const tw_factors *f, uint matrix, uint column,
                              uint bands)
{
    const uint left = f->columns - column;
    vec mean = 0;
    float mean_of_rows = 0;
    for (uint band = matrix * f->bands; band < matrix * f->bands + bands; band++) {
        mean += tw_load_floats(f->column_parts + band * f->columns + column, left);
        mean_of_rows += f->row_parts[band];
    }
    global float *factors = f->col_var + matrix * f->columns + column;
    const vec factor = tw_next_factor(plan, tw_load_floats(factors, left), mean);
    tw_store_floats(factors, left, factor);
    tw_store_floats(f->column_parts + matrix * f->bands * f->columns + column, left,
                    tw_scale_of(factor) *
                        sqrt(clamp(mean_of_rows, rule_least_mean(plan->step), FLT_MAX)));
}
