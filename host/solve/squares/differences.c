/* Each unknown moves by a share of its own size, so that no unit matters. One that happens to be
 * near 0 then changes the residuals by little more than rounding, and is moved further.
 *
 * That step is too long for an unknown that is far from 0, such as the time of a peak, and forward
 * differences are too rough for a badly conditioned fit. So a fit ends with careful differences,
 * which are central, and whose steps are tested. */
#include "solve/squares/differences.h"

#include <stdlib.h>

#include "solve/squares/model.h"

enum {
    MAX_SHORTENINGS = 10,
    MAX_GUESSES = 5
};

/* A column is weak if its unknown has less than this share of the largest effect. */
static const double weak = 1e-3;

typedef struct {
    talweg_solver *solver;
    tw_buffer x;
    bool is_central;
    double share;  /* of an unknown's size, by which it moves */
    double effect; /* as the model's, over the columns so far */
    double guess;  /* of the size of an unknown whose own size shows no effect */
    bool has_seen; /* an effect of some unknown */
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

/* Shortens `size` to where the residuals change most nearly in proportion to the move. `change` is
 * theirs at the given size. */
static talweg_status shorten(double *size, const stencil *at, size_t unknown, double change)
{
    const double ratio = 16;
    double least_error = 0.25, longer_size = *size;
    for (int i = 0; i < MAX_SHORTENINGS && change > 0 && least_error > 4 * at->share; i++) {
        double shorter;
        TW_TRY(set_column_in_domain(&shorter, at, unknown, longer_size / ratio));
        const double error = fabs(ratio * shorter / change - 1);
        if (error < least_error) {
            least_error = error;
            *size = longer_size;
        } else if (least_error < 0.25) {
            break; /* rounding has taken over */
        }
        longer_size /= ratio;
        change = shorter;
    }
    return TALWEG_OK;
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
    /* The scale may be too small as well. A step that is tested may be a bolder guess. */
    const double noise = 64 * tw_model_epsilon(at->solver) * terms;
    const double guess = model->is_careful ? fmax(at->guess, terms) : at->guess;
    if (change <= noise && 2 * size < guess) {
        size = guess;
        TW_TRY(set_column_in_domain(&change, at, unknown, size));
    }
    at->has_seen |= !(change <= noise);
    if (!model->is_careful)
        return TALWEG_OK;
    TW_TRY(shorten(&size, at, unknown, change));
    stencil central = *at;
    central.is_central = true;
    return set_column_in_domain(&change, &central, unknown, size);
}

static talweg_status estimate_columns(stencil *at, double *x, double *scales)
{
    const tw_space *space = &at->solver->space;
    const tw_trait *scale = &space->traits[TW_SCALE];
    TW_TRY(tw_space_read(space, at->x.handle, x, space->size));
    if (scale->varies)
        TW_TRY(tw_space_read(space, scale->values.handle, scales, space->size));
    for (int guesses = 0; guesses < MAX_GUESSES && !at->has_seen; guesses++) {
        for (size_t i = 0; i < space->size; i++)
            TW_TRY(estimate_column(at, i, x[i], scale->varies ? scales[i] : scale->common));
        at->guess /= at->share;
    }
    return TALWEG_OK;
}

talweg_status tw_estimate_jacobian(talweg_solver *solver, tw_buffer x)
{
    tw_model *model = solver->state;
    const size_t n = solver->space.size;
    const double epsilon = tw_model_epsilon(solver),
                 given = tw_solver_option(solver, "difference_step");
    const bool is_central = model->is_careful || tw_solver_option(solver, "differences") != 0;
    /* Steps are tested on one side, since a central difference may jump over a peak and show 0. */
    stencil at = {solver,
                  x,
                  is_central && !model->is_careful,
                  given,
                  .guess = fmax(1, model->largest),
                  .has_seen = false};
    if (given == TW_AUTO)
        at.share = is_central ? cbrt(epsilon) : sqrt(epsilon);
    double *values = calloc(2 * n, sizeof *values);
    const talweg_status status =
        values ? estimate_columns(&at, values, values + n) : TW_OUT_OF_MEMORY();
    free(values);
    model->effect = at.effect;
    solver->report.hessians += status == TALWEG_OK;
    return status;
}
