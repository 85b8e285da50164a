/* Scaling a batch of matrices row by row: sum each row's squares, turn the sums into factors, and
 * multiply. `rows` has a float4 for each row, which holds its sum and then its two factors. */
#pragma once

#include "common/reduce.cl"
#include "drivers/matrix_rate.cl"
#include "product/product.h"

#define FOR_EACH_COLUMN(column, batch)                                                             \
    for (uint column = get_local_id(0) * WIDTH; column < (batch).columns;                          \
         column += get_local_size(0) * WIDTH)

#define FOR_EACH_ROW(row, batch)                                                                   \
    for (uint row = get_local_id(0); row < (batch).rows; row += get_local_size(0))

INLINE uint start_of_row(MatrixBatch batch, MatrixLayout layout, uint matrix, uint row)
{
    return tw_start_of_matrix(batch, layout, matrix) + row * layout.row_step;
}

/* In the kernels that have a work-group for each row. */
INLINE uint start_of_own_row(MatrixBatch batch, MatrixLayout layout)
{
    return start_of_row(batch, layout, get_group_id(0) / batch.rows, get_group_id(0) % batch.rows);
}

INLINE uint lanes_from(MatrixBatch batch, uint column)
{
    return min(batch.columns - column, (uint)WIDTH);
}

/* Every work-item gets work-item 0's sum. */
INLINE float4 share_sum(float4 sum, local float4 *scratch)
{
#if GROUP_SIZE > 1
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    sum = scratch[0];
#endif
    return sum;
}

kernel void tw_sum_rows(MatrixBatch batch, MatrixLayout layout, global float4 *rows,
                        global const uint *x)
{
    local float4 scratch[GROUP_SIZE];
    x += start_of_own_row(batch, layout);
    tw_squares squares = {(vec)0, (vec)0, (vec)0};
    FOR_EACH_COLUMN(column, batch)
    tw_add_squares(&squares, as_vec(tw_load_uint(x + column, true, lanes_from(batch, column))));
    const float4 sum = tw_sum_group(tw_total_squares(squares), scratch);
    if (get_local_id(0) == 0)
        rows[get_group_id(0)] = sum;
}

INLINE void scale_own_row(MatrixBatch batch, MatrixLayout layout, float4 factors,
                          global const uint *x, global uint *out)
{
    const uint start = start_of_own_row(batch, layout);
    FOR_EACH_COLUMN(column, batch)
    {
        const uint lanes = lanes_from(batch, column);
        const vec values = as_vec(tw_load_uint(x + start + column, true, lanes));
        tw_store_uint(out + start + column, true, lanes, as_uvec(values * factors.x * factors.y));
    }
}

/* `out` may be `x`. */
kernel void tw_scale_rows(MatrixBatch batch, MatrixLayout layout, global const float4 *rows,
                          global const uint *x, global uint *out)
{
    scale_own_row(batch, layout, rows[get_group_id(0)], x, out);
}

/* For one of the unequal parts of a matrix. The rule takes the rate of the whole matrix, and this
 * makes up the difference to the part's own. */
kernel void tw_adjust_part(MatrixBatch batch, MatrixLayout layout, global uint *x, uint adjustment,
                           uint whole_rows, uint whole_columns)
{
    const float own = tw_rate_of_shape(adjustment, batch.rows, batch.columns);
    const float whole = tw_rate_of_shape(adjustment, whole_rows, whole_columns);
    scale_own_row(batch, layout, (float4)(own / whole, 1, 0, 0), x, x);
}

/* A work-group finds the factors that divide its matrix by its norm, or by `eps` if that is more.
 */
kernel void tw_normalise(MatrixBatch batch, global float4 *rows, float eps)
{
    local float4 scratch[GROUP_SIZE];
    rows += get_group_id(0) * batch.rows;
    int exponent;
    const float scaled =
        tw_norm_of(share_sum(tw_sum_partials(rows, batch.rows, 1, scratch), scratch), &exponent);
    const bool is_tiny = ldexp(scaled, exponent) <= eps;
    const float power = is_tiny ? 1 : ldexp(1.0F, -exponent);
    const float factor = fmin(1 / (is_tiny ? eps : scaled), FLT_MAX);
    FOR_EACH_ROW(row, batch)
    rows[row] = (float4)(power, factor, 0, 0);
}

/* NorMuon (Li et al., 2025, arXiv 2510.05491). A work-group finds the factors that divide each row
 * of its matrix by its moving root mean square, and give the matrix back the norm that it had. */
kernel void tw_balance(MatrixBatch batch, MatrixLayout layout, global float4 *rows,
                       global float *row_var, float intake, float least,
                       global const tw_ledger *ledger, uint measured)
{
    local float4 scratch[GROUP_SIZE];
    rows += get_group_id(0) * batch.rows;
    const bool skips = measured && ledger->skip;
    float4 before_and_after = 0;
    FOR_EACH_ROW(row, batch)
    {
        global float *stored = row_var + start_of_row(batch, layout, get_group_id(0), row);
        const float squares = isfinite(rows[row].y) ? rows[row].y : 0;
        const float mean = fma(intake, squares / batch.columns, fma(-intake, *stored, *stored));
        if (!skips)
            *stored = mean;
        const float factor = 1 / sqrt(fmax(fmax(mean, least), FLT_MIN));
        rows[row].x = factor;
        before_and_after += (float4)(squares, squares * factor * factor, 0, 0);
    }
    const float4 sums = share_sum(tw_sum_group(before_and_after, scratch), scratch);
    FOR_EACH_ROW(row, batch)
    rows[row].y = sums.y > 0 ? sqrt(sums.x / sums.y) : 0;
}
