/* The covariance of a least-squares solution: the inverse of J'WJ, times the residuals' variance.
 */
#include <stdlib.h>

#include "solve/dense.h"
#include "solve/squares/model.h"

static talweg_status invert(double *matrix, talweg_solver *solver, double variance)
{
    const tw_model *model = solver->state;
    const tw_space *space = &solver->space;
    const tw_buffer column = solver->work[0];
    const size_t n = space->size;
    TW_TRY(tw_model_mark_movable(solver));
    TW_TRY(tw_model_factor(solver, column, 1, 0, 0));
    for (size_t i = 0; i < n; i++) {
        TW_TRY(tw_scatter(space, column, i, i + 1, 0));
        TW_TRY(tw_model_keep_movable(solver, column, column));
        TW_TRY(tw_assign(space, column, TW_SCALED_TERM(1, column, 1)));
        TW_TRY(tw_matrix_substitute(space, model->factor, column));
        TW_TRY(tw_assign(space, column, TW_SCALED_TERM(1, column, 1)));
        TW_TRY(tw_space_read(space, column.handle, matrix + i * n, n));
    }
    for (size_t i = 0; i < n * n; i++)
        matrix[i] *= variance;
    return TALWEG_OK;
}

static talweg_status find_covariance(double *matrix, double *diagonal, talweg_solver *solver)
{
    const tw_model *model = solver->state;
    const size_t n = solver->space.size, m = model->space.size;
    TW_TRY(tw_space_read(&solver->space, model->matrix.handle, matrix, n * n));
    for (size_t i = 0; i < n; i++)
        diagonal[i] = matrix[i * n + i];
    const double variance = 2 * solver->current.value / (double)(m > n ? m - n : 1);
    TW_TRY(invert(matrix, solver, variance));

    /* The product of the two diagonals says how nearly other unknowns can stand in for one. */
    const double most = variance / (16 * solver->space.epsilon);
    bool is_determined = m > n;
    for (size_t i = 0; i < n; i++) {
        const double own = matrix[i * n + i];
        is_determined &= own == 0 || (diagonal[i] > 0 && own * diagonal[i] <= most);
    }
    for (size_t i = 0; i < n * n && !is_determined; i++)
        matrix[i] = INFINITY;
    return TALWEG_OK;
}

talweg_status talweg_solver_read_covariance(talweg_solver *solver, double *matrix, size_t count)
{
    TW_REQUIRE(solver);
    TW_REQUIRE(matrix);
    const size_t n = solver->space.size;
    TW_TRY(tw_check_access(solver, &tw_lm, "covariance", count, n * n));
    if (!((const tw_model *)solver->state)->is_dense)
        return TW_FAIL(TALWEG_INVALID, "lm: the covariance needs a dense Jacobian");
    TW_TRY(tw_solver_begin(solver));
    TW_TRY(tw_model_refresh(solver));
    double *diagonal = calloc(n, sizeof *diagonal);
    const talweg_status status =
        diagonal ? find_covariance(matrix, diagonal, solver) : TW_OUT_OF_MEMORY();
    free(diagonal);
    return status;
}
