/* The factored driver. A tensor is a stack of matrices in its last two sizes. Each keeps a moving
 * mean square of the gradient for each row and each column, which make an element's
 * row * column / (the mean of the rows). It is supplied with 1 over the root of that, as a product
 * of three scales, which spares it a root and a division. */

typedef struct {
    uint rows, columns, bands; /* of one matrix */
    uint matrices;
    global float *row_var, *col_var;
    /* In the scratch. Each band has its part of the columns' and the rows' means. Once summed, a
     * matrix's first parts make way for its columns' scales and its own. */
    global float *column_parts, *row_parts, *row_scales;
} Factors;

INLINE Factors factors_of(const Tile *tile)
{
    Factors f;
    f.rows = max(tile->tensor.matrix_rows, 1U);
    f.columns = max(tile->tensor.matrix_columns, 1U);
    f.bands = divide_up(f.rows, BAND_ROWS);
    f.matrices = tile->tensor.count / (f.rows * f.columns);
    f.row_var = (global float *)tile->roles[ROLE_ROW_VAR] + place(tile, ROLE_ROW_VAR, 0);
    f.col_var = (global float *)tile->roles[ROLE_COL_VAR] + place(tile, ROLE_COL_VAR, 0);
    f.column_parts = (global float *)tile->scratch + tile->tensor.scratch;
    f.row_parts = f.column_parts + f.matrices * f.bands * f.columns;
    f.row_scales = f.row_parts + f.matrices * f.bands;
    return f;
}

INLINE vec load_floats(global const float *at, uint count)
{
    return as_vec(load_uint((global const uint *)at, true, min(count, (uint)WIDTH)));
}

INLINE void store_floats(global float *at, uint count, vec x)
{
    store_uint((global uint *)at, true, min(count, (uint)WIDTH), as_uvec(x));
}

INLINE vec scales_at(const Tile *tile, uint i)
{
    const Factors f = factors_of(tile);
    uint row = i / f.columns, column = i % f.columns, matrix = row / f.rows;
    if (USUALLY(column + WIDTH <= f.columns))
        return f.row_scales[row] * f.row_parts[matrix * f.bands] *
               load_floats(f.column_parts + matrix * f.bands * f.columns + column, WIDTH);

    lanes_of_uint scales = {(uvec)0};
    for (uint lane = 0; lane < WIDTH; lane++) {
        if (lane < lanes_at(tile, i))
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
INLINE ivec fits_factors(const Tile *tile, vec g)
{
    const float fewest = min(tile->tensor.matrix_rows, tile->tensor.matrix_columns);
    return magnitude(g) <= sqrt(FLT_MAX) * sqrt(fewest);
}

INLINE vec supply(const Tile *tile, uint i, vec g)
{
    if (!FACTORED)
        return 0;
    return fits_factors(tile, g) ? scales_at(tile, i) : (vec)NAN;
}

/* Bands and rows are numbered through the whole stack. */
INLINE uint first_band_from(const Factors *f, uint element)
{
    const uint row = divide_up(element, f->columns);
    return row / f->rows * f->bands + divide_up(row % f->rows, BAND_ROWS);
}

INLINE uint first_row_of(const Factors *f, uint band)
{
    return band / f->bands * f->rows + band % f->bands * BAND_ROWS;
}

INLINE vec gradient_at(const Tile *tile, const Plan *plan, const Factors *f, uint row, uint column)
{
    Tile line = *tile;
    line.is_row = true;
    line.tensor.count = (row + 1) * f->columns;
    const uint i = row * f->columns + column;
    vec w = 0;
    if (plan->coupled_decay != 0)
        w = load_values(&line, plan, i).iterate;
    const vec g = condition_gradient(plan, load(&line, ROLE_GRAD, i), w);
    return fits_factors(tile, g) ? g : (vec)0;
}

/* Means are summed from scaled terms, so they overflow by rounding at most. */
INLINE vec next_factor(const Plan *plan, vec factor, vec mean)
{
    return min(blend(factor, min(mean, FLT_MAX), plan->step.intake), FLT_MAX);
}

INLINE vec scale_of(vec factor)
{
    return 1 / sqrt(larger(factor, FLT_MIN));
}

/* A lone work-item sums a band's columns on its way along the rows. A group sums them afterwards,
 * from the cache. */
#define IN_ONE_SWEEP (GROUP_SIZE == 1)

INLINE void update_row(const Tile *tile, const Plan *plan, const Factors *f, uint row)
{
    const uint band = row / f->rows * f->bands + row % f->rows / BAND_ROWS;
    const bool opens_band = row % f->rows % BAND_ROWS == 0;
    global float *parts = f->column_parts + band * f->columns;
    vec mean = 0;
    for (uint column = 0; column < f->columns; column += WIDTH) {
        fetch_ahead(tile, ROLE_GRAD, row * f->columns + column);
        const vec g = gradient_at(tile, plan, f, row, column);
        mean = add_share_of_square(mean, 1.0F / f->columns, g);
        if (IN_ONE_SWEEP) {
            const uint left = f->columns - column;
            const vec part = opens_band ? (vec)0 : load_floats(parts + column, left);
            store_floats(parts + column, left, add_share_of_square(part, 1.0F / f->rows, g));
        }
    }
    const vec factor = next_factor(plan, f->row_var[row], sum_lanes(mean));
    f->row_var[row] = factor.s0;
    f->row_scales[row] = scale_of(factor).s0;
}

INLINE void sum_columns(const Tile *tile, const Plan *plan, const Factors *f, uint band,
                        uint column)
{
    vec part = 0;
    for (uint row = first_row_of(f, band), end = first_row_of(f, band + 1); row < end; row++)
        part = add_share_of_square(part, 1.0F / f->rows, gradient_at(tile, plan, f, row, column));
    store_floats(f->column_parts + band * f->columns + column, f->columns - column, part);
}

INLINE void sum_rows(const Factors *f, uint band)
{
    float part = 0;
    for (uint row = first_row_of(f, band), end = first_row_of(f, band + 1); row < end; row++)
        part = fma(1.0F / f->rows, f->row_var[row], part);
    f->row_parts[band] = part;
}

/* A tile takes the bands that begin in it. */
kernel void sum_factors(BANK_ARGUMENTS)
{
    OPEN_PLANNED_TILE()
    const Factors f = factors_of(&tile);
    const uint first = first_band_from(&f, tile.begin), end = first_band_from(&f, tile.end);
    FOR_EACH_OF (row, first_row_of(&f, first), first_row_of(&f, end))
        update_row(&tile, &plan, &f, row);
#if !IN_ONE_SWEEP
    const uint across = divide_up(f.columns, WIDTH);
    FOR_EACH_OF (job, first * across, end * across)
        sum_columns(&tile, &plan, &f, job / across, job % across * WIDTH);
    barrier(CLK_GLOBAL_MEM_FENCE);
#endif
    FOR_EACH_OF (band, first, end)
        sum_rows(&f, band);
}

INLINE void update_columns(const Plan *plan, const Factors *f, uint matrix, uint column)
{
    const uint left = f->columns - column;
    vec mean = 0;
    for (uint band = matrix * f->bands; band < (matrix + 1) * f->bands; band++)
        mean += load_floats(f->column_parts + band * f->columns + column, left);
    global float *factors = f->col_var + matrix * f->columns + column;
    const vec factor = next_factor(plan, load_floats(factors, left), mean);
    store_floats(factors, left, factor);
    store_floats(f->column_parts + matrix * f->bands * f->columns + column, left, scale_of(factor));
}

INLINE void scale_matrix(const Plan *plan, const Factors *f, uint matrix)
{
    float mean = 0;
    for (uint band = matrix * f->bands; band < (matrix + 1) * f->bands; band++)
        mean += f->row_parts[band];
    f->row_parts[matrix * f->bands] = sqrt(clamp(mean, plan->step.least_mean, FLT_MAX));
}

kernel void finish_factors(BANK_ARGUMENTS)
{
    OPEN_PLANNED_TILE()
    if (tile.end == tile.begin)
        return;
    const Factors f = factors_of(&tile);
    const uint across = divide_up(f.columns, WIDTH);
    FOR_EACH_JOB (job, &tile, f.matrices * across)
        update_columns(&plan, &f, job / across, job % across * WIDTH);
    FOR_EACH_JOB (matrix, &tile, f.matrices)
        scale_matrix(&plan, &f, matrix);
}
