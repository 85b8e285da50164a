/* Limited-memory BFGS (Liu and Nocedal, 1989). With bounds, it is the same method on the unknowns
 * that no bound holds, and a projected search. */
#include "solve/history.h"
#include "solve/search.h"

static const talweg_option lbfgs_options[] = {
    {"history", TALWEG_INTEGER, 10, "[1, 100]", "the number of past steps that shape the next"},
    {"lower", TALWEG_NUMBER, -INFINITY, "[-inf, inf)", "a lower bound on every unknown"},
    {"upper", TALWEG_NUMBER, INFINITY, "(-inf, inf]", "an upper bound on every unknown"},
    {"first_trial", TALWEG_NUMBER, 1, "(0, inf)",
     "the share of the quasi-Newton step that a search tries first"},
    {"warm_start", TALWEG_BOOLEAN, 0, NULL, "a new solve keeps the history of the last"},
    {0},
};

static talweg_status plan(uint64_t *bytes, const talweg_solver *solver)
{
    *bytes = tw_history_bytes(&solver->space, (size_t)tw_solver_option(solver, "history"));
    return TALWEG_OK;
}

static talweg_status create(talweg_solver *solver)
{
    return tw_history_create(solver->state, &solver->space,
                             (size_t)tw_solver_option(solver, "history"));
}

static void destroy(talweg_solver *solver)
{
    tw_history_destroy(solver->state, &solver->space);
}

static void restart(talweg_solver *solver)
{
    tw_history *history = solver->state;
    if (tw_solver_option(solver, "warm_start") == 0)
        history->ring.pairs = 0;
    history->fits_gradient = false;
    solver->informed = history->ring.pairs > 0;
}

static talweg_status aim(talweg_solver *solver)
{
    tw_history *history = solver->state;
    const tw_space *space = &solver->space;
    if (!history->fits_gradient)
        TW_TRY(tw_history_review(history, space, &solver->current));
    TW_TRY(tw_history_blend(history, space, &solver->current,
                            tw_solver_option(solver, "first_trial"), solver->direction,
                            solver->trial.x));
    return tw_note_placement(solver, 1);
}

static talweg_status learn(talweg_solver *solver)
{
    tw_history *history = solver->state;
    double curvature;
    if (!solver->informed)
        history->ring.pairs = 0;
    const talweg_status status =
        tw_history_record(&curvature, history, &solver->space, &solver->trial, &solver->current);
    if (status != TALWEG_OK || !tw_is_curved(solver, curvature))
        history->ring.pairs--;
    solver->informed = history->ring.pairs > 0;
    return status;
}

static talweg_status iterate(bool *moved, talweg_solver *solver)
{
    return tw_descend(moved, solver, (tw_descent){aim, learn});
}

const tw_method tw_lbfgs = {
    .about = {"lbfgs", "Limited-memory quasi-Newton, with optional bounds"},
    .options = {lbfgs_options, tw_search_options},
    .state_size = sizeof(tw_history),
    .iterate = iterate,
    .restart = restart,
    .plan = plan,
    .create = create,
    .destroy = destroy,
};
