/* Linear conjugate gradients: A x = b for a symmetric positive definite A, as the minimum of
 * x'Ax / 2 - b'x. The gradient is the residual A x - b. */
#include "solve/krylov.h"

typedef struct {
    tw_krylov cg;
    double checked_norm; /* the true residual at the last check */
    bool stalled;
} linear_state;

/* The residual that the steps carry along drifts from the true one, which this computes. */
static talweg_status check_residual(talweg_solver *solver)
{
    const tw_space *space = &solver->space;
    tw_point *current = &solver->current;
    const tw_buffer image = solver->trial.gradient, rhs = solver->work[TW_RHS];
    tw_sums quadratic, residual;
    TW_TRY(tw_multiply(&quadratic, solver, image, current->x, 0));
    TW_TRY(tw_combine(&residual, space, current->gradient, TW_TERM(1, image), TW_TERM(-1, rhs),
                      TW_TERM(1, current->x)));
    current->value = residual.product - quadratic.product / 2;
    current->norm = residual.peak;
    solver->informed = false;
    return TALWEG_OK;
}

static talweg_status begin(talweg_solver *solver)
{
    linear_state *linear = solver->state;
    tw_sums rhs;
    TW_TRY(tw_survey(&rhs, &solver->space, solver->work[TW_RHS], TW_NO_TERM));
    if (!isfinite(rhs.peak))
        return TW_FAIL(TALWEG_NONFINITE, "linear-cg: \"rhs\" holds NaN or infinity");
    TW_TRY(check_residual(solver));
    *linear = (linear_state){.checked_norm = solver->current.norm};
    /* A quadratic with positive curvature cannot run off, however far its minimum lies. */
    solver->start = (tw_point){.value = INFINITY,
                               .size = INFINITY,
                               .norm = rhs.peak > 0 ? rhs.peak : solver->current.norm};
    return TALWEG_OK;
}

static talweg_status take_step(talweg_solver *solver, tw_krylov *cg)
{
    tw_point *current = &solver->current;
    cg->change = 0;
    TW_TRY(tw_krylov_advance(cg, &solver->space, tw_krylov_best_step(cg), true));
    current->value += cg->change;
    current->norm = cg->residual_peak;
    current->size = cg->solution_peak;
    return TALWEG_OK;
}

static talweg_status iterate(bool *moved, talweg_solver *solver)
{
    linear_state *linear = solver->state;
    tw_krylov *cg = &linear->cg;
    const tw_point *current = &solver->current;
    if (linear->stalled)
        return TALWEG_OK;
    if (!isfinite(current->norm)) { /* the last check was cut short */
        *moved = true;
        return check_residual(solver);
    }
    if (!solver->informed) {
        *cg = (tw_krylov){current->x, current->gradient, solver->direction, solver->trial.gradient};
        TW_TRY(tw_krylov_begin(cg, &solver->space, current->norm));
        solver->informed = true;
    }
    TW_TRY(tw_krylov_multiply(cg, solver));
    solver->plunged = cg->curvature <= 0;
    if (solver->plunged)
        return TALWEG_OK;
    TW_TRY(take_step(solver, cg));
    *moved = true;
    solver->course.idle = 0;
    if (current->norm > fmax(tw_solver_tolerance(solver), solver->space.epsilon * cg->unit))
        return TALWEG_OK;

    /* If the check is cut short, the residual carried along must not pass for convergence. */
    solver->current.norm = INFINITY;
    TW_TRY(check_residual(solver));
    linear->stalled = current->norm > linear->checked_norm / 2;
    linear->checked_norm = current->norm;
    return TALWEG_OK;
}

const tw_method tw_linear_cg = {
    .about = {"linear-cg", "Conjugate gradients for a symmetric positive definite system"},
    .defaults = "gtol=0 rtol=1e-5",
    .work_vectors = 1,
    .state_size = sizeof(linear_state),
    .is_linear = true,
    .main_callback = TALWEG_PRODUCT,
    .iterate = iterate,
    .begin = begin,
};
