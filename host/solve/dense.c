#include "solve/dense.h"

/* The kernels index a matrix with 32 bits. */
static const size_t max_order = 46340;

talweg_status tw_matrices_plan(uint64_t *bytes, const talweg_solver *solver, size_t count)
{
    const tw_space *space = &solver->space;
    const tw_device_info *info = &space->device->info;
    const uint64_t elements =
        tw_min(info->max_allocation, info->memory / count) / space->element_bytes;
    const size_t limit = tw_min((size_t)sqrt((double)elements), max_order);
    if (space->size > limit)
        return TW_FAIL(TALWEG_NO_MEMORY,
                       "%s keeps a dense matrix, which on %s holds up to %zu unknowns, not %zu; "
                       "use lbfgs or newton-cg",
                       solver->spec.owner, info->name, limit, space->size);
    *bytes = count * space->size * space->size * space->element_bytes;
    return TALWEG_OK;
}

talweg_status tw_matrix_create(tw_buffer *out, const tw_space *space)
{
    return tw_buffer_create(out, space->device, space->size * space->size * space->element_bytes);
}

talweg_status tw_matrix_shift(const tw_space *space, tw_buffer out, tw_term matrix, double shift,
                              int power)
{
    return TW_LAUNCH(space, TW_SHIFT_DIAGONAL, space->size * space->size, TW_BUFFER(out),
                     TW_BUFFER(matrix.vector), TW_UINT(space->size), TW_REAL(space, matrix.weight),
                     TW_REAL(space, shift), TW_INT(power), TW_TRAITS(space));
}

talweg_status tw_matrix_apply(const tw_space *space, tw_buffer out, tw_term matrix,
                              tw_buffer vector)
{
    return TW_LAUNCH(space, TW_MULTIPLY_ROWS, space->size, TW_BUFFER(out), TW_BUFFER(matrix.vector),
                     TW_UINT(space->size), TW_REAL(space, matrix.weight), TW_BUFFER(vector));
}

talweg_status tw_matrix_add_outer(const tw_space *space, tw_buffer matrix, tw_buffer u, tw_buffer v)
{
    return TW_LAUNCH(space, TW_ADD_OUTER, space->size, TW_BUFFER(matrix), TW_UINT(space->size),
                     TW_BUFFER(u), TW_BUFFER(v));
}

static size_t block_width(const tw_space *space, size_t corner)
{
    return tw_min(TW_DENSE_BLOCK, space->size - corner);
}

/* One block of columns, from those to its left. */
static talweg_status factor_columns(const tw_space *space, tw_buffer matrix, size_t corner)
{
    const size_t n = space->size, width = block_width(space, corner);
    const size_t patches =
        tw_divide_up(n - corner, TW_DENSE_PATCH) * (TW_DENSE_BLOCK / TW_DENSE_PATCH);
    const tw_argument block[] = {TW_BUFFER(matrix), TW_UINT(n), TW_UINT(corner), TW_UINT(width)};
    if (corner > 0)
        TW_TRY(tw_space_launch(space, TW_UPDATE_PANEL, patches, block, TW_COUNT(block)));
    TW_TRY(tw_space_launch(space, TW_FACTOR_BLOCK, 1, block, TW_COUNT(block)));
    return tw_space_launch(space, TW_SOLVE_PANEL, n - corner - width, block, TW_COUNT(block));
}

/* Solves for one block of the vector, and takes it out of the blocks that are still to come. */
static talweg_status substitute(const tw_space *space, tw_buffer matrix, tw_buffer vector,
                                size_t corner, bool transposed)
{
    const size_t n = space->size, width = block_width(space, corner);
    const tw_argument block[] = {TW_BUFFER(matrix), TW_UINT(n),        TW_UINT(corner),
                                 TW_UINT(width),    TW_BUFFER(vector), TW_UINT(transposed)};
    TW_TRY(tw_space_launch(space, TW_SOLVE_BLOCK, 1, block, TW_COUNT(block)));
    return tw_space_launch(space, TW_ELIMINATE_BLOCK, transposed ? corner : n - corner - width,
                           block, TW_COUNT(block));
}

talweg_status tw_matrix_factor(const tw_space *space, tw_buffer matrix)
{
    for (size_t corner = 0; corner < space->size; corner += TW_DENSE_BLOCK)
        TW_TRY(factor_columns(space, matrix, corner));
    return TALWEG_OK;
}

talweg_status tw_matrix_substitute(const tw_space *space, tw_buffer factor, tw_buffer vector)
{
    const size_t blocks = tw_divide_up(space->size, TW_DENSE_BLOCK);
    for (size_t i = 0; i < blocks; i++)
        TW_TRY(substitute(space, factor, vector, i * TW_DENSE_BLOCK, false));
    for (size_t i = blocks; i-- > 0;)
        TW_TRY(substitute(space, factor, vector, i * TW_DENSE_BLOCK, true));
    return TALWEG_OK;
}
