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

static talweg_status read_rows(double *out, const tw_space *space, tw_buffer buffer, size_t rows)
{
    for (size_t i = 0; i < rows; i++) {
        double *row = out + i * space->size;
        TW_TRY(tw_read_bytes(space->device, buffer.handle, i * tw_vector_bytes(space), row,
                             space->size * space->element_bytes));
        tw_space_decode(row, space, row, space->size);
    }
    return TALWEG_OK;
}

static talweg_status read_through(talweg_solver *solver, size_t first, size_t pairs, double *steps,
                                  double *changes, tw_buffer s, tw_buffer y)
{
    TW_TRY(tw_history_get(solver->state, &solver->space, first, pairs, s, y));
    TW_TRY(read_rows(steps, &solver->space, s, pairs));
    return read_rows(changes, &solver->space, y, pairs);
}

static talweg_status read_pairs(talweg_solver *solver, size_t first, size_t pairs, double *steps,
                                double *changes)
{
    if (pairs == 1)
        return read_through(solver, first, 1, steps, changes, solver->direction,
                            solver->trial.gradient);
    talweg_device *device = solver->space.device;
    const size_t bytes = pairs * tw_vector_bytes(&solver->space);
    tw_buffer s = {0}, y = {0};
    talweg_status status = tw_buffer_create(&s, device, bytes);
    if (status == TALWEG_OK)
        status = tw_buffer_create(&y, device, bytes);
    if (status == TALWEG_OK)
        status = read_through(solver, first, pairs, steps, changes, s, y);
    tw_buffer_release(device, &s);
    tw_buffer_release(device, &y);
    return status;
}

talweg_status talweg_solver_read_pair(talweg_solver *solver, size_t index, double *step,
                                      double *change, size_t count)
{
    TW_REQUIRE(solver);
    TW_REQUIRE(step);
    TW_REQUIRE(change);
    const size_t size = solver->space.size, pairs = tw_max(count / size, 1);
    const size_t kept = talweg_solver_pair_count(solver);
    TW_TRY(tw_check_access(solver, &tw_lbfgs, "pairs", count, pairs * size));
    if (index >= kept || pairs > kept - index)
        return TW_FAIL(TALWEG_INVALID, "lbfgs has %zu pairs, and none at index %zu", kept,
                       (size_t)tw_max(index, kept));
    return read_pairs(solver, index, pairs, step, change);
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
        return TW_FAIL(TALWEG_INVALID,
                       "lbfgs: only a solver without bounds or l1 gives its direction");
    tw_point at = {solver->current.x, solver->trial.gradient};
    TW_TRY(tw_write_vector(solver, "gradient", at.gradient, gradient, count));
    if (talweg_solver_pair_count(solver) == 0) {
        TW_TRY(tw_assign(space, solver->direction, TW_TERM(-1, at.gradient)));
    } else {
        tw_sums sums;
        TW_TRY(tw_combine_scaled(&sums, space, at.gradient, 1, TW_TERM(1, at.gradient), TW_NO_TERM,
                                 TW_NO_TERM));
        at.scaled_norm = sums.peak;
        TW_TRY(tw_history_review(solver->state, space, &at));
        TW_TRY(tw_history_blend(solver->state, space, &at, 1, solver->direction, solver->trial.x));
    }
    return tw_space_read(space, solver->direction.handle, direction, count);
}
