/* The loop that every method shares: the start, the iterations, and how a solve ends. */
#include "solve/probe.h"

/* Iterations that lower neither the value nor the gradient before they count as rounding. */
static const unsigned max_idle = 50;

static talweg_status launch_confine(const talweg_solver *solver, bool commit)
{
    const tw_space *space = &solver->space;
    return TW_LAUNCH(space, TW_CONFINE, space->tiles, TW_TILES(space), TW_BUFFER(solver->current.x),
                     TW_UINT(commit), TW_BOX(space));
}

static talweg_status confine(talweg_solver *solver)
{
    double row[4];
    TW_TRY(launch_confine(solver, false));
    TW_TRY(tw_space_collect(&row, &solver->space, 1, 3));
    if (row[0] > 0)
        return TW_FAIL(TALWEG_INVALID, "%s: a bound is NaN, or \"lower\" is above \"upper\"",
                       solver->spec.owner);
    solver->current.size = row[3];
    if (!isfinite(solver->current.size))
        return TW_FAIL(TALWEG_NONFINITE, "%s: the start holds NaN or infinity", solver->spec.owner);
    return solver->space.bounded ? launch_confine(solver, true) : TALWEG_OK;
}

talweg_status tw_solver_begin(talweg_solver *solver)
{
    if (solver->started)
        return TALWEG_OK;
    tw_point *current = &solver->current;
    TW_TRY(confine(solver));
    if (solver->method->begin) {
        TW_TRY(solver->method->begin(solver));
    } else {
        TW_TRY(tw_evaluate(current, solver, (tw_buffer){0}));
        solver->start = *current;
    }
    if (!isfinite(current->value))
        return TW_FAIL(TALWEG_NONFINITE,
                       "%s: the value or the gradient is not finite at the start; start elsewhere, "
                       "or check what the objective returns",
                       solver->spec.owner);
    solver->lowest_value = current->value;
    solver->lowest_norm = current->norm;
    solver->idle = 0;
    solver->gtol_ceiling = INFINITY;
    solver->started = true;
    return TALWEG_OK;
}

static bool is_stationary(const talweg_solver *solver)
{
    return solver->current.norm <= tw_solver_tolerance(solver);
}

/* gtol=auto asks more of a small first gradient, which may only mean a start near the minimum. */
static bool is_good_enough(const talweg_solver *solver)
{
    return is_stationary(solver) || (tw_has_automatic_gtol(solver) &&
                                     solver->current.norm <= TW_AUTO_GTOL && !solver->suspect);
}

/* A tolerance that the caller chose is the caller's test. Ours is a guess at the problem's scale.
 */
static bool needs_probe(const talweg_solver *solver)
{
    const double rtol = tw_solver_option(solver, "rtol");
    return tw_has_automatic_gtol(solver) && !solver->method->is_linear &&
           !(rtol > 0 && solver->current.norm <= rtol * solver->start.norm);
}

/* Looks for a way down from a point whose gradient is small enough. */
static talweg_status challenge(bool *moved, talweg_solver *solver)
{
    if (solver->method->escape)
        TW_TRY(solver->method->escape(moved, solver));
    if (!*moved && needs_probe(solver)) {
        const double before = solver->current.value;
        TW_TRY(tw_probe(moved, solver, tw_automatic_gtol(solver)));
        /* The slope of that move is one that matters, so the tolerance must lie well below it. */
        const double slope = (before - solver->current.value) / solver->current.distance;
        if (*moved)
            solver->gtol_ceiling = fmin(solver->gtol_ceiling, slope / 1000);
    }
    if (*moved) /* the gradient at a saddle says nothing of the function's scale */
        solver->start.norm = fmax(solver->start.norm, solver->current.norm);
    return TALWEG_OK;
}

static bool is_at_limit(const talweg_solver *solver)
{
    return (double)solver->report.iterations >= tw_solver_option(solver, "max_iterations");
}

static void note_move(talweg_solver *solver)
{
    const tw_point *current = &solver->current;
    const bool better =
        current->value < solver->lowest_value || current->norm < solver->lowest_norm;
    solver->idle = better ? 0 : solver->idle + 1;
    solver->lowest_value = fmin(solver->lowest_value, current->value);
    solver->lowest_norm = fmin(solver->lowest_norm, current->norm);
    solver->report.iterations += !is_at_limit(solver); /* a challenge is made at the limit too */
}

/* Whether the move from a point of the given value was as slight as the caller will stop for. */
static bool is_slight(const talweg_solver *solver, double before)
{
    const tw_point *current = &solver->current;
    if (solver->suspect) /* a wrong gradient makes for slight moves too */
        return false;
    const double scale = fmax(fmax(fabs(before), fabs(current->value)), 1);
    return fabs(before - current->value) < tw_solver_option(solver, "ftol") * scale ||
           current->distance < tw_solver_option(solver, "xtol") ||
           current->distance < tw_solver_option(solver, "xrtol") * current->size;
}

/* The outcome that needs no further work, if there is one. */
static talweg_outcome judge(const talweg_solver *solver)
{
    if (tw_has_run_off(solver, &solver->current))
        return TALWEG_UNBOUNDED;
    if (is_stationary(solver))
        return solver->method->escape || needs_probe(solver) ? TALWEG_RUNNING : TALWEG_CONVERGED;
    return is_at_limit(solver) ? TALWEG_ITERATION_LIMIT : TALWEG_RUNNING;
}

static talweg_status advance(talweg_solver *solver)
{
    talweg_outcome *outcome = &solver->report.outcome;
    TW_TRY(tw_solver_begin(solver));
    *outcome = judge(solver);
    if (*outcome != TALWEG_RUNNING)
        return TALWEG_OK;

    const bool last = is_at_limit(solver);
    const double before = solver->current.value;
    solver->finite_trials = 0;
    solver->suspect = solver->plunged = false;
    bool moved = false;
    if (!is_stationary(solver) && solver->idle < max_idle)
        TW_TRY(solver->method->iterate(&moved, solver));
    const bool settled = !moved && is_good_enough(solver);
    if (settled)
        TW_TRY(challenge(&moved, solver));

    if (moved)
        note_move(solver);
    if (solver->plunged || tw_has_run_off(solver, &solver->current))
        *outcome = TALWEG_UNBOUNDED;
    else if (moved)
        *outcome = !settled && is_slight(solver, before) ? TALWEG_CONVERGED : judge(solver);
    else if (settled && !solver->suspect &&
             (is_stationary(solver) || solver->current.norm <= solver->gtol_ceiling))
        *outcome = TALWEG_CONVERGED;
    else
        *outcome = TALWEG_PRECISION_LIMIT;
    if (last && *outcome == TALWEG_RUNNING)
        *outcome = TALWEG_ITERATION_LIMIT;
    return TALWEG_OK;
}

static bool is_final(talweg_outcome outcome)
{
    return outcome != TALWEG_RUNNING && outcome != TALWEG_STOPPED;
}

static talweg_status drive(talweg_report *out, talweg_solver *solver, bool to_the_end)
{
    TW_TRY(tw_check_idle(solver));
    talweg_report *report = &solver->report;
    talweg_status status = TALWEG_OK;
    solver->stopping = false;
    for (bool more = !is_final(report->outcome); more;) {
        report->outcome = TALWEG_RUNNING;
        status = advance(solver);
        more = to_the_end && status == TALWEG_OK && report->outcome == TALWEG_RUNNING;
    }
    if (status != TALWEG_OK) {
        tw_accept_kept(solver);
        solver->lowest_value = fmin(solver->lowest_value, solver->current.value);
        solver->informed = false;
    }
    if (solver->stopping)
        report->outcome = TALWEG_STOPPED;
    if (solver->started) {
        report->value = solver->current.value;
        report->gradient_norm = solver->current.norm;
    }
    if (out)
        *out = *report;
    return solver->stopping ? TALWEG_OK : status;
}

talweg_status talweg_solver_iterate(talweg_report *out, talweg_solver *solver)
{
    TW_REQUIRE(solver);
    return drive(out, solver, false);
}

talweg_status talweg_solver_run(talweg_report *out, talweg_solver *solver)
{
    TW_REQUIRE(solver);
    return drive(out, solver, true);
}

const char *talweg_outcome_text(talweg_outcome outcome)
{
    static const char *const texts[] = {
        [TALWEG_RUNNING] = "running",
        [TALWEG_CONVERGED] = "converged",
        [TALWEG_ITERATION_LIMIT] = "iteration limit: raise max_iterations to go on",
        [TALWEG_PRECISION_LIMIT] =
            ("precision limit: no lower point can be found; if the gradient "
             "is still large, check it, and that dtype is fp64 and max_trials is not low"),
        [TALWEG_STOPPED] = "stopped by a callback",
        [TALWEG_UNBOUNDED] = "unbounded: the function falls without end",
    };
    return (unsigned)outcome < TW_COUNT(texts) ? texts[outcome] : "unknown outcome";
}
