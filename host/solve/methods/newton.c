/* Newton's method with a line search: (H + shift I) d = -g, in the scaled unknowns. The shift is 0
 * where the Hessian is positive definite, and elsewhere a little more than what makes it so. */
#include "solve/dense.h"
#include "solve/scale.h"
#include "solve/search.h"

typedef struct {
    tw_buffer hessian, factor;
} newton_state;

static talweg_status plan(uint64_t *bytes, const talweg_solver *solver)
{
    return tw_matrices_plan(bytes, solver, 2);
}

static talweg_status create(talweg_solver *solver)
{
    newton_state *newton = solver->state;
    TW_TRY(tw_matrix_create(&newton->hessian, &solver->space));
    return tw_matrix_create(&newton->factor, &solver->space);
}

static void destroy(talweg_solver *solver)
{
    newton_state *newton = solver->state;
    tw_buffer_release(solver->space.device, &newton->hessian);
    tw_buffer_release(solver->space.device, &newton->factor);
}

static talweg_status fetch_hessian(talweg_solver *solver, tw_buffer hessian)
{
    if (solver->callbacks[TALWEG_HESSIAN].function)
        return tw_call(NULL, solver, TALWEG_HESSIAN, solver->current.x, (tw_buffer){0}, hessian);
    const tw_space *space = &solver->space;
    const size_t row_bytes = space->size * space->element_bytes;
    const tw_buffer axis = solver->direction, row = solver->work[0];
    for (size_t i = 0; i < space->size; i++) {
        tw_sums sums;
        TW_TRY(tw_scatter(space, axis, i, i + 1, 0));
        TW_TRY(tw_combine_scaled(&sums, space, axis, -1, TW_TERM(1, axis), TW_NO_TERM, TW_NO_TERM));
        TW_TRY(tw_multiply(&sums, solver, row, axis, tw_scaled_reach(solver) / sums.peak));
        TW_TRY(
            tw_copy_bytes(space->device, hessian.handle, i * row_bytes, row.handle, 0, row_bytes));
    }
    return TALWEG_OK;
}

/* No eigenvalue is larger in size. */
static talweg_status bound_spectrum(double *out, talweg_solver *solver, tw_buffer hessian)
{
    const tw_space *space = &solver->space;
    tw_sums sums;
    TW_TRY(TW_LAUNCH(space, TW_SUM_COLUMNS, space->size, TW_BUFFER(solver->work[0]),
                     TW_BUFFER(hessian), TW_UINT(space->size), TW_TRAITS(space)));
    TW_TRY(tw_survey(&sums, space, solver->work[0], TW_NO_TERM));
    *out = sums.peak;
    if (isfinite(sums.peak))
        return TALWEG_OK;
    TW_TRY(tw_matrix_shift(space, hessian, TW_TERM(0, hessian), 0, 0));
    return TW_FAIL(TALWEG_NONFINITE, "newton: the Hessian is not finite; check it at x");
}

/* The shift is in units of the spectrum's bound, which also keeps the factor near 1. */
static talweg_status try_shift(bool *definite, talweg_solver *solver, double bound, double shift)
{
    const newton_state *newton = solver->state;
    const tw_space *space = &solver->space;
    const tw_buffer direction = solver->direction;
    const double per_unit = 1 / tw_unit_of(bound);
    TW_TRY(tw_assign(space, direction, TW_TERM(-per_unit, solver->current.gradient)));
    TW_TRY(tw_matrix_shift(space, newton->factor, TW_TERM(per_unit, newton->hessian),
                           shift * bound * per_unit, -2));
    TW_TRY(tw_matrix_factor(space, newton->factor));
    TW_TRY(tw_matrix_substitute(space, newton->factor, direction));
    TW_TRY(tw_place(solver, direction, 1));
    *definite = isfinite(solver->trial.size) && solver->trial.start_slope < 0;
    return TALWEG_OK;
}

static talweg_status aim(talweg_solver *solver)
{
    const newton_state *newton = solver->state;
    double bound;
    bool definite;
    TW_TRY(fetch_hessian(solver, newton->hessian));
    TW_TRY(bound_spectrum(&bound, solver, newton->hessian));
    TW_TRY(try_shift(&definite, solver, bound, 0));
    if (definite)
        return TALWEG_OK;

    /* The least shift that works may be of any order of magnitude, so bisect its logarithm. */
    double fails = solver->space.epsilon, works = 1;
    while (works > 2 * fails) {
        const double shift = sqrt(fails * works);
        TW_TRY(try_shift(&definite, solver, bound, shift));
        *(definite ? &works : &fails) = shift;
    }
    return try_shift(&definite, solver, bound, 1.5 * works);
}

static talweg_status iterate(bool *moved, talweg_solver *solver)
{
    solver->informed = true; /* it needs no past */
    return tw_descend(moved, solver, (tw_descent){aim});
}

const tw_method tw_newton = {
    .about = {"newton", "Dense Newton, shifted where the Hessian is indefinite"},
    .options = {tw_search_options, tw_scale_options},
    .work_vectors = 1,
    .state_size = sizeof(newton_state),
    .iterate = iterate,
    .plan = plan,
    .create = create,
    .destroy = destroy,
};
