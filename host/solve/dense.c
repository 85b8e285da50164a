/* Three CLBlast routines do all the heavy work, since each one more takes seconds to compile. */
#include "solve/dense.h"

#include "device/blas.h"

/* CLBlast indexes with int. */
static const size_t max_order = 46340;

/* Calls a routine in the space's precision. C converts the scalars. */
#define BLAS(space, routine, ...)                                                                  \
    ((space)->fp64 ? TW_BLAS(CLBlastD##routine, CLBlastLayoutRowMajor, __VA_ARGS__,                \
                             &(space)->device->queue, NULL)                                        \
                   : TW_BLAS(CLBlastS##routine, CLBlastLayoutRowMajor, __VA_ARGS__,                \
                             &(space)->device->queue, NULL))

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

talweg_status tw_matrix_shift(const tw_space *space, tw_buffer out, tw_term matrix, double shift)
{
    return TW_LAUNCH(space, TW_SHIFT_DIAGONAL, space->size * space->size, TW_BUFFER(out),
                     TW_BUFFER(matrix.vector), TW_UINT(space->size), TW_REAL(space, matrix.weight),
                     TW_REAL(space, shift));
}

talweg_status tw_matrix_apply(const tw_space *space, tw_buffer out, tw_term matrix,
                              tw_buffer vector)
{
    const size_t n = space->size;
    /* GEMV reads its output even with beta 0. */
    TW_TRY(tw_assign(space, out, TW_NO_TERM));
    return BLAS(space, gemv, CLBlastTransposeNo, n, n, matrix.weight, matrix.vector.handle, 0, n,
                vector.handle, 0, 1, 0, out.handle, 0, 1);
}

talweg_status tw_matrix_add_outer(const tw_space *space, tw_buffer matrix, tw_buffer u, tw_buffer v)
{
    const size_t n = space->size;
    TW_TRY(BLAS(space, ger, n, n, 1, u.handle, 0, 1, v.handle, 0, 1, matrix.handle, 0, n));
    return BLAS(space, ger, n, n, 1, v.handle, 0, 1, u.handle, 0, 1, matrix.handle, 0, n);
}

static size_t block_width(const tw_space *space, size_t corner)
{
    return tw_min(TW_DENSE_BLOCK, space->size - corner);
}

/* One block of columns, from those to its left. */
static talweg_status factor_columns(const tw_space *space, tw_buffer matrix, size_t corner)
{
    const size_t n = space->size, width = block_width(space, corner), rows = corner * n;
    cl_mem l = matrix.handle;
    if (corner > 0)
        TW_TRY(BLAS(space, gemm, CLBlastTransposeNo, CLBlastTransposeYes, n - corner, width, corner,
                    -1, l, rows, n, l, rows, n, 1, l, rows + corner, n));
    const tw_argument block[] = {TW_BUFFER(matrix), TW_UINT(n), TW_UINT(corner), TW_UINT(width)};
    TW_TRY(tw_space_launch(space, TW_FACTOR_BLOCK, 1, block, TW_COUNT(block)));
    return tw_space_launch(space, TW_SOLVE_PANEL, n - corner - width, block, TW_COUNT(block));
}

/* Solves for one block of the vector, and takes it out of the blocks that are still to come. */
static talweg_status substitute(const tw_space *space, tw_buffer matrix, tw_buffer vector,
                                size_t corner, bool transposed)
{
    const size_t n = space->size, width = block_width(space, corner), end = corner + width;
    cl_mem l = matrix.handle, v = vector.handle;
    TW_TRY(TW_LAUNCH(space, TW_SOLVE_BLOCK, 1, TW_BUFFER(matrix), TW_UINT(n), TW_UINT(corner),
                     TW_UINT(width), TW_BUFFER(vector), TW_UINT(transposed)));
    if (transposed && corner > 0)
        return BLAS(space, gemv, CLBlastTransposeYes, width, corner, -1, l, corner * n, n, v,
                    corner, 1, 1, v, 0, 1);
    if (!transposed && end < n)
        return BLAS(space, gemv, CLBlastTransposeNo, n - end, width, -1, l, end * n + corner, n, v,
                    corner, 1, 1, v, end, 1);
    return TALWEG_OK;
}

talweg_status tw_matrix_solve(const tw_space *space, tw_buffer matrix, tw_buffer vector)
{
    const size_t blocks = tw_divide_up(space->size, TW_DENSE_BLOCK);
    for (size_t i = 0; i < blocks; i++) {
        TW_TRY(factor_columns(space, matrix, i * TW_DENSE_BLOCK));
        TW_TRY(substitute(space, matrix, vector, i * TW_DENSE_BLOCK, false));
    }
    for (size_t i = blocks; i-- > 0;)
        TW_TRY(substitute(space, matrix, vector, i * TW_DENSE_BLOCK, true));
    return TALWEG_OK;
}
