/* Limited-memory BFGS (Liu and Nocedal, 1989). With bounds, it is the same method on the unknowns
 * that no bound holds, and a projected search. An L1 penalty bounds each search by an orthant. */
#include <string.h>

#include "solve/history.h"
#include "solve/scale.h"
#include "solve/search.h"

static const talweg_option lbfgs_options[] = {
    {"history", TALWEG_INTEGER, 10, "[1, 100]", "the number of past steps that shape the next"},
    TW_BOUND_OPTIONS,
    {"l1", TALWEG_NUMBER, 0, "[0, inf)",
     "adds this times the sum of the unknowns' absolute values"},
    {"first_trial", TALWEG_NUMBER, 1, "(0, inf)",
     "the share of the quasi-Newton step that a search tries first"},
    {"warm_start", TALWEG_BOOLEAN, 0, NULL, "a new solve keeps the history of the last"},
    {0},
};

/* In a small problem the time goes to waiting for the device, and nearly every trial is accepted.
 * So the wait that measures a trial also brings all that would follow from accepting it. */
typedef struct {
    uint64_t from; /* the serial of that trial's x, or 0 */
    double curvature, share, placement[4];
    tw_buffer direction, x;
} lookahead;

typedef struct {
    tw_history history; /* first, so that the solver's state leads to it */
    lookahead ahead;
} lbfgs_state;

static talweg_status plan(uint64_t *bytes, const talweg_solver *solver)
{
    *bytes = tw_history_bytes(&solver->space, (size_t)tw_solver_option(solver, "history"));
    return TALWEG_OK;
}

static talweg_status create(talweg_solver *solver)
{
    lbfgs_state *lbfgs = solver->state;
    const tw_space *space = &solver->space;
    TW_TRY(tw_history_create(&lbfgs->history, space, (size_t)tw_solver_option(solver, "history")));
    if (!tw_history_fits_one_group(&lbfgs->history, space))
        return TALWEG_OK;
    TW_TRY(tw_vector_create(&lbfgs->ahead.direction, space));
    return tw_vector_create(&lbfgs->ahead.x, space);
}

static void destroy(talweg_solver *solver)
{
    lbfgs_state *lbfgs = solver->state;
    tw_buffer_release(solver->space.device, &lbfgs->ahead.direction);
    tw_buffer_release(solver->space.device, &lbfgs->ahead.x);
    tw_history_destroy(&lbfgs->history, &solver->space);
}

static void forget(talweg_solver *solver)
{
    lbfgs_state *lbfgs = solver->state;
    lbfgs->history.ring.pairs = 0;
    lbfgs->ahead.from = 0;
}

static void restart(talweg_solver *solver)
{
    tw_history *history = solver->state;
    if (tw_solver_option(solver, "warm_start") == 0)
        forget(solver);
    history->fits_gradient = false;
    solver->informed = history->ring.pairs > 0;
}

static talweg_status aim(talweg_solver *solver)
{
    lbfgs_state *lbfgs = solver->state;
    tw_history *history = &lbfgs->history;
    lookahead *ahead = &lbfgs->ahead;
    const double share = tw_solver_option(solver, "first_trial");
    const bool is_placed =
        history->fits_gradient && ahead->from == solver->current.x.serial && ahead->share == share;
    ahead->from = 0;
    if (is_placed) {
        tw_buffer_swap(&solver->direction, &ahead->direction);
        tw_buffer_swap(&solver->trial.x, &ahead->x);
        tw_take_placement(&solver->trial, ahead->placement, 1);
        return TALWEG_OK;
    }
    if (!history->fits_gradient)
        TW_TRY(tw_history_review(history, &solver->space, &solver->current));
    TW_TRY(tw_history_blend(history, &solver->space, &solver->current, share, solver->direction,
                            solver->trial.x));
    return tw_note_placement(solver, 1);
}

/* Such pairs stay until there is a new one, so that the caller can read them after the solve. */
static bool is_outdated(const talweg_solver *solver)
{
    const tw_history *history = solver->state;
    return !solver->informed && history->ring.pairs > 0;
}

/* Leaves the trial's pair in the history, even if it fails. */
static talweg_status look_ahead(talweg_solver *solver)
{
    lbfgs_state *lbfgs = solver->state;
    tw_history *history = &lbfgs->history;
    lookahead *ahead = &lbfgs->ahead;
    const tw_space *space = &solver->space;
    tw_point *trial = &solver->trial;
    ahead->from = 0;
    ahead->share = tw_solver_option(solver, "first_trial");
    TW_TRY(tw_history_look_ahead(history, space, &solver->current, trial, solver->direction,
                                 ahead->share, ahead->direction, ahead->x));
    TW_TRY(tw_prefetch(solver, ahead->x));

    double rows[TW_PAIR_ROW + TW_MAX_HISTORY][4];
    const size_t count = TW_PAIR_ROW + history->ring.pairs;
    TW_TRY(tw_space_fetch(rows, space, 0, count, 2));
    tw_take_measure(trial, rows + TW_MEASURE_ROW);
    memcpy(ahead->placement, rows[TW_PLACEMENT_ROW], sizeof ahead->placement);
    ahead->curvature = tw_history_curvature(history, rows[count - 1]);
    ahead->from = trial->x.serial;
    return TALWEG_OK;
}

static talweg_status measure(talweg_solver *solver)
{
    tw_history *history = solver->state;
    if (!tw_history_fits_one_group(history, &solver->space) || is_outdated(solver))
        return tw_measure(&solver->trial, solver, solver->direction);
    const talweg_status status = look_ahead(solver);
    history->ring.pairs--; /* until the trial is accepted; any other would need the same slot */
    return status;
}

/* Adds the pair of the last move, even if it fails. */
static talweg_status add_pair(double *curvature, talweg_solver *solver)
{
    lbfgs_state *lbfgs = solver->state;
    tw_history *history = &lbfgs->history;
    if (lbfgs->ahead.from == solver->current.x.serial) {
        history->ring.pairs++;
        *curvature = lbfgs->ahead.curvature;
        return TALWEG_OK;
    }
    double row[4];
    TW_TRY(tw_history_record(history, &solver->space, &solver->trial, &solver->current));
    TW_TRY(tw_space_fetch(&row, &solver->space, TW_PAIR_ROW + history->ring.pairs - 1, 1, 4));
    *curvature = tw_history_curvature(history, row);
    return TALWEG_OK;
}

static talweg_status learn(talweg_solver *solver)
{
    tw_history *history = solver->state;
    double curvature = NAN;
    if (is_outdated(solver))
        forget(solver);
    const talweg_status status = add_pair(&curvature, solver);
    history->fits_gradient = tw_is_curved(solver, curvature);
    history->ring.pairs -= !history->fits_gradient;
    solver->informed = history->ring.pairs > 0;
    return status;
}

static talweg_status iterate(bool *moved, talweg_solver *solver)
{
    return tw_descend(moved, solver, (tw_descent){aim, learn, measure});
}

const tw_method tw_lbfgs = {
    .about = {"lbfgs", "Limited-memory quasi-Newton, with optional bounds"},
    .options = {lbfgs_options, tw_search_options, tw_scale_options},
    .state_size = sizeof(lbfgs_state),
    .iterate = iterate,
    .restart = restart,
    .forget = forget,
    .plan = plan,
    .create = create,
    .destroy = destroy,
};
