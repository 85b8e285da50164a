/* Each unknown moves by a share of its own size, so that no unit matters. One that happens to be
 * near 0 then changes the residuals by little more than rounding, and is moved further. */
#include "solve/squares/differences.h"

#include <stdlib.h>

#include "solve/squares/model.h"

/* A column is weak if its unknown has less than this share of the largest effect. */
static const double weak = 1e-3;

typedef struct {
    talweg_solver *solver;
    tw_buffer x;
    bool is_central;
    double share;  /* of an unknown's size, by which it moves */
    double effect; /* as the model's, over the columns so far */
} stencil;

static talweg_status evaluate_beside(const stencil *at, size_t side, size_t unknown, double move,
                                     bool may_turn)
{
    talweg_solver *solver = at->solver;
    const tw_model *model = solver->state;
    const tw_space *space = &solver->space;
    TW_TRY(TW_LAUNCH(space, TW_NUDGE, space->size, TW_BUFFER(solver->work[side]), TW_BUFFER(at->x),
                     TW_UINT(space->size), TW_UINT(unknown), TW_REAL(space, move), TW_INT(may_turn),
                     TW_TRAITS(space)));
    return tw_call_for_difference(solver, solver->work[side], model->others[side]);
}

/* `change` becomes the largest change of a residual. */
static talweg_status set_column(double *change, const stencil *at, size_t unknown, double move,
                                bool is_central)
{
    const talweg_solver *solver = at->solver;
    const tw_model *model = solver->state;
    const tw_space *space = &model->space;
    TW_TRY(evaluate_beside(at, 0, unknown, move, !is_central));
    if (is_central)
        TW_TRY(evaluate_beside(at, 1, unknown, -move, false));
    const tw_buffer from = is_central ? solver->work[1] : at->x;
    const tw_buffer at_from = is_central ? model->others[1] : model->residuals;
    double row[4];
    TW_TRY(TW_LAUNCH(space, TW_SET_COLUMN, space->tiles, TW_TILES(space),
                     TW_BUFFER(model->jacobian), TW_ULONG(space->size), TW_UINT(solver->space.size),
                     TW_UINT(unknown), TW_BUFFER(solver->work[0]), TW_BUFFER(from),
                     TW_BUFFER(model->others[0]), TW_BUFFER(at_from)));
    TW_TRY(tw_space_collect(row, space, 2));
    *change = row[3];
    return TALWEG_OK;
}

/* At the edge of the function's domain, only one side gives a number. */
static talweg_status set_column_in_domain(double *change, const stencil *at, size_t unknown,
                                          double size)
{
    const double move = at->share * size;
    TW_TRY(set_column(change, at, unknown, move, at->is_central));
    if (!isfinite(*change) && at->is_central)
        TW_TRY(set_column(change, at, unknown, move, false));
    return isfinite(*change) ? TALWEG_OK : set_column(change, at, unknown, -move, false);
}

static talweg_status estimate_column(stencil *at, size_t unknown, double x, double scale)
{
    const tw_model *model = at->solver->state;
    double size = x != 0 ? fabs(x) : scale, change;
    TW_TRY(set_column_in_domain(&change, at, unknown, size));
    if (x != 0 && isfinite(change))
        at->effect = fmax(at->effect, change / at->share);

    /* The residuals are differences of terms of about this size, and round as those do. */
    const double terms = fmax(model->largest, fmax(model->effect, at->effect));
    const double wanted = weak * at->share * terms;
    if (change < wanted && 2 * size < scale) {
        size = fmin(size * 16 * wanted / change, scale);
        TW_TRY(set_column_in_domain(&change, at, unknown, size));
    }
    /* The scale may be too small as well. Then 1 is as good a guess as any. */
    const bool is_lost = change <= 64 * model->space.epsilon * terms;
    return is_lost && 2 * size < 1 ? set_column_in_domain(&change, at, unknown, 1) : TALWEG_OK;
}

static talweg_status estimate_columns(stencil *at, double *x, double *scales)
{
    const tw_space *space = &at->solver->space;
    const tw_trait *scale = &space->traits[TW_SCALE];
    TW_TRY(tw_space_read(space, at->x.handle, x, space->size));
    if (scale->varies)
        TW_TRY(tw_space_read(space, scale->values.handle, scales, space->size));
    for (size_t i = 0; i < space->size; i++)
        TW_TRY(estimate_column(at, i, x[i], scale->varies ? scales[i] : scale->common));
    return TALWEG_OK;
}

talweg_status tw_estimate_jacobian(talweg_solver *solver, tw_buffer x)
{
    tw_model *model = solver->state;
    const size_t n = solver->space.size;
    const double epsilon = solver->space.epsilon,
                 given = tw_solver_option(solver, "difference_step");
    stencil at = {solver, x, tw_solver_option(solver, "differences") != 0, given};
    if (given == TW_AUTO)
        at.share = at.is_central ? cbrt(epsilon) : sqrt(epsilon);
    double *values = calloc(2 * n, sizeof *values);
    const talweg_status status =
        values ? estimate_columns(&at, values, values + n) : TW_OUT_OF_MEMORY();
    free(values);
    model->effect = at.effect;
    solver->report.hessians += status == TALWEG_OK;
    return status;
}
