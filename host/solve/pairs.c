/* The caller's way to the history of lbfgs. Vectors pass through the direction and the trial point,
 * which hold nothing between iterations. */
#include "solve/history.h"

size_t talweg_solver_pair_count(const talweg_solver *solver)
{
    const tw_history *history = solver && solver->method == &tw_lbfgs ? solver->state : NULL;
    return history ? history->ring.pairs : 0;
}

static talweg_status check_call(const talweg_solver *solver, size_t count)
{
    return tw_check_access(solver, &tw_lbfgs, "pairs", count, solver->space.size);
}

talweg_status talweg_solver_read_pair(talweg_solver *solver, size_t index, double *step,
                                      double *change, size_t count)
{
    TW_REQUIRE(solver);
    TW_REQUIRE(step);
    TW_REQUIRE(change);
    TW_TRY(check_call(solver, count));
    if (index >= talweg_solver_pair_count(solver))
        return TW_FAIL(TALWEG_INVALID, "lbfgs has %zu pairs, and none at index %zu",
                       talweg_solver_pair_count(solver), index);
    const tw_space *space = &solver->space;
    TW_TRY(tw_history_get(solver->state, space, index, solver->direction, solver->trial.gradient));
    TW_TRY(tw_space_read(space, solver->direction.handle, step, count));
    return tw_space_read(space, solver->trial.gradient.handle, change, count);
}

talweg_status talweg_solver_add_pair(talweg_solver *solver, const double *step,
                                     const double *change, size_t count)
{
    TW_REQUIRE(solver);
    TW_REQUIRE(step);
    TW_REQUIRE(change);
    TW_TRY(check_call(solver, count));
    TW_TRY(tw_write_vector(solver, "step", solver->direction, step, count));
    TW_TRY(tw_write_vector(solver, "change", solver->trial.gradient, change, count));
    tw_history *history = solver->state;
    const talweg_status status =
        tw_history_add(history, &solver->space, solver->direction, solver->trial.gradient);
    history->fits_gradient = false;
    solver->informed = history->ring.pairs > 0;
    return status;
}

talweg_status talweg_solver_direction(talweg_solver *solver, const double *gradient,
                                      double *direction, size_t count)
{
    TW_REQUIRE(solver);
    TW_REQUIRE(gradient);
    TW_REQUIRE(direction);
    TW_TRY(check_call(solver, count));
    const tw_space *space = &solver->space;
    if (space->bounded)
        return TW_FAIL(TALWEG_INVALID, "lbfgs: only a solver without bounds gives its direction");
    tw_point at = {solver->current.x, solver->trial.gradient};
    TW_TRY(tw_write_vector(solver, "gradient", at.gradient, gradient, count));
    if (talweg_solver_pair_count(solver) == 0) {
        TW_TRY(tw_assign(space, solver->direction, TW_TERM(-1, at.gradient)));
    } else {
        tw_sums sums;
        TW_TRY(tw_survey(&sums, space, at.gradient, TW_NO_TERM));
        at.norm = sums.peak;
        TW_TRY(tw_history_review(solver->state, space, &at));
        TW_TRY(tw_history_blend(solver->state, space, &at, 1, solver->direction, solver->trial.x));
    }
    return tw_space_read(space, solver->direction.handle, direction, count);
}
