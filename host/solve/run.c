/* The loop that every method shares: the start, the iterations, and how a solve ends. */
#include "solve/scale.h"
#include "solve/stopping.h"

enum {
    MAX_IDLE = 50, /* iterations that lower neither the value nor the gradient */
    FIRST_REVIEW =
        32 /* the scale is reviewed after this many iterations, twice as many, and so on */
};

static talweg_status launch_confine(const talweg_solver *solver, bool commit)
{
    const tw_space *space = &solver->space;
    return TW_LAUNCH(space, TW_CONFINE, space->tiles, TW_TILES(space), TW_BUFFER(solver->current.x),
                     TW_UINT(commit), TW_TRAITS(space));
}

static talweg_status confine(talweg_solver *solver)
{
    static const char *const faults[] = {"a bound is NaN, or \"lower\" is above \"upper\"",
                                         "\"scale\" must be finite and above 0",
                                         "\"l1\" must be finite and not below 0"};
    const bool bounded = solver->space.bounded;
    double row[4];
    TW_TRY(launch_confine(solver, false));
    if (!bounded)
        TW_TRY(tw_prefetch(solver, solver->current.x));
    TW_TRY(tw_space_collect(row, &solver->space, 3));
    for (size_t i = 0; i < TW_COUNT(faults); i++)
        if (row[i] > 0)
            return TW_FAIL(TALWEG_INVALID, "%s: %s", solver->spec.owner, faults[i]);
    solver->current.size = row[3];
    if (!isfinite(solver->current.size))
        return TW_FAIL(TALWEG_NONFINITE, "%s: the start holds NaN or infinity", solver->spec.owner);
    return bounded ? launch_confine(solver, true) : TALWEG_OK;
}

static talweg_status evaluate_start(talweg_solver *solver)
{
    /* What a method has been told, or has kept from the last solve, holds for the scale so far. */
    const bool rescales = tw_has_automatic_scale(solver) && !solver->informed;
    if (rescales)
        tw_reset_scale(solver);
    TW_TRY(tw_evaluate(&solver->current, solver, (tw_buffer){0}));
    solver->start = solver->current;
    return rescales && isfinite(solver->current.value) ? tw_review_scale(solver) : TALWEG_OK;
}

talweg_status tw_solver_begin(talweg_solver *solver)
{
    if (solver->started)
        return TALWEG_OK;
    TW_TRY(confine(solver));
    TW_TRY(solver->method->begin ? solver->method->begin(solver) : evaluate_start(solver));
    if (!isfinite(solver->current.value))
        return TW_FAIL(TALWEG_NONFINITE,
                       "%s: the value or the gradient is not finite at the start; start elsewhere, "
                       "or check what the function returns",
                       solver->spec.owner);
    tw_begin_course(solver);
    solver->started = true;
    return TALWEG_OK;
}

static bool needs_probe(const talweg_solver *solver)
{
    if (tw_is_least_squares(solver)) /* there, a given tolerance only adds a test */
        return solver->current.value > 0 && !tw_meets_given_tolerance(solver);
    return tw_has_automatic_gtol(solver) && !solver->method->is_linear &&
           !tw_meets_given_tolerance(solver);
}

static bool is_at_limit(const talweg_solver *solver)
{
    return (double)solver->report.iterations >= tw_solver_option(solver, "max_iterations");
}

/* The outcome that needs no further work, if there is one. */
static talweg_outcome judge(const talweg_solver *solver)
{
    if (tw_has_run_off(solver, &solver->current))
        return TALWEG_UNBOUNDED;
    if (tw_is_stationary(solver))
        return solver->method->escape || needs_probe(solver) ? TALWEG_RUNNING : TALWEG_CONVERGED;
    return is_at_limit(solver) ? TALWEG_ITERATION_LIMIT : TALWEG_RUNNING;
}

static void count_move(talweg_solver *solver)
{
    solver->report.iterations += !is_at_limit(solver); /* a challenge is made at the limit too */
    tw_note_move(solver);
}

/* A method may be stuck only because its scale is poor. Each new scale must have been earned. */
static bool may_rescale(const talweg_solver *solver)
{
    const double value = solver->current.value;
    return tw_has_automatic_scale(solver) && solver->current.norm > 0 &&
           solver->course.rescaled_at - value > 1e-6 * fabs(value);
}

static talweg_status rescale(talweg_solver *solver)
{
    solver->course.rescaled_at = solver->current.value;
    tw_distrust_last_move(solver);
    return tw_scale_by_sizes(solver);
}

/* Looks for a way down from a point that seems to be a minimum, or that the method cannot leave. */
static talweg_status challenge(talweg_outcome *outcome, talweg_solver *solver)
{
    const bool stationary = tw_is_stationary(solver), probes = needs_probe(solver);
    tw_probe_result probe = {0};
    if (solver->method->escape && (stationary || (probes && !solver->suspect)))
        TW_TRY(solver->method->escape(&probe.moved, solver));
    if (!probe.moved && probes)
        TW_TRY(tw_probe(&probe, solver));
    if (probe.moved) {
        count_move(solver);
        tw_distrust_last_move(solver);
        /* The gradient at a saddle says nothing of the function's scale. */
        solver->start.norm = fmax(solver->start.norm, solver->current.norm);
        solver->start.scaled_norm = fmax(solver->start.scaled_norm, solver->current.scaled_norm);
        *outcome = judge(solver);
        return tw_review_scale(solver);
    }
    const bool trusts_probe = probes && !solver->suspect && isfinite(probe.stiffness);
    const bool is_minimum =
        (stationary && !solver->suspect) || (trusts_probe && tw_is_roughly_stationary(solver));
    if (!is_minimum && may_rescale(solver))
        return rescale(solver);
    const bool is_at_floor = trusts_probe && tw_is_at_rounding_floor(solver, probe.stiffness);
    *outcome = is_minimum || is_at_floor ? TALWEG_CONVERGED : TALWEG_PRECISION_LIMIT;
    return TALWEG_OK;
}

static talweg_status iterate(bool *moved, talweg_solver *solver)
{
    const uint64_t done = solver->report.iterations;
    if (done >= FIRST_REVIEW && (done & (done - 1)) == 0)
        TW_TRY(tw_review_scale(solver));
    return solver->method->iterate(moved, solver);
}

/* An end that rests on rough derivatives is put off until better ones confirm it. */
static talweg_status confirm(talweg_outcome *outcome, talweg_solver *solver)
{
    bool has_changed = false;
    if (solver->method->sharpen && *outcome != TALWEG_RUNNING)
        TW_TRY(solver->method->sharpen(&has_changed, solver));
    if (has_changed) {
        tw_distrust_last_move(solver);
        *outcome = TALWEG_RUNNING;
    }
    return TALWEG_OK;
}

static talweg_status advance(talweg_outcome *outcome, talweg_solver *solver)
{
    TW_TRY(tw_solver_begin(solver));
    *outcome = judge(solver);
    if (*outcome != TALWEG_RUNNING)
        return TALWEG_OK;

    const bool last = is_at_limit(solver);
    const double before = solver->current.value;
    solver->finite_trials = 0;
    solver->suspect = solver->plunged = solver->proven = false;
    bool moved = false;
    if (!tw_is_stationary(solver) && solver->course.idle < MAX_IDLE)
        TW_TRY(iterate(&moved, solver));
    if (moved) {
        count_move(solver);
        *outcome = tw_is_slight(solver, before) ? TALWEG_CONVERGED : judge(solver);
    } else if (solver->proven) {
        *outcome = TALWEG_CONVERGED;
    } else if (!solver->plunged) {
        TW_TRY(challenge(outcome, solver));
    }
    if (!moved)
        TW_TRY(confirm(outcome, solver));
    if (solver->plunged || tw_has_run_off(solver, &solver->current))
        *outcome = TALWEG_UNBOUNDED;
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
    solver->interruption = TALWEG_RUNNING;
    solver->iterating = true;
    for (bool more = !is_final(report->outcome); more;) {
        report->outcome = TALWEG_RUNNING;
        status = advance(&report->outcome, solver);
        more = to_the_end && status == TALWEG_OK && report->outcome == TALWEG_RUNNING;
    }
    solver->iterating = false;
    if (status != TALWEG_OK) {
        report->outcome = solver->interruption;
        tw_accept_kept(solver);
        solver->course.lowest_value = fmin(solver->course.lowest_value, solver->current.value);
        solver->informed = false;
    }
    if (solver->started) {
        report->value = solver->current.value;
        report->gradient_norm = solver->current.norm;
    }
    if (out)
        *out = *report;
    return solver->interruption == TALWEG_RUNNING ? status : TALWEG_OK;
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
        [TALWEG_PRECISION_LIMIT] = "precision limit: no lower point can be found",
        [TALWEG_STOPPED] = "stopped by a callback",
        [TALWEG_UNBOUNDED] = "unbounded: the function falls without end",
        [TALWEG_EVALUATION_LIMIT] = "evaluation limit: raise max_evaluations to go on",
    };
    return (unsigned)outcome < TW_COUNT(texts) ? texts[outcome] : "unknown outcome";
}

const char *talweg_solver_message(const talweg_solver *solver)
{
    if (!solver)
        return "";
    if (solver->report.outcome != TALWEG_PRECISION_LIMIT)
        return talweg_outcome_text(solver->report.outcome);
    if (tw_option_or(&solver->spec, "max_trials", INFINITY) < 10)
        return "precision limit: the line search found no lower point; raise max_trials";
    if (solver->suspect)
        return "precision limit: the values contradict the derivatives; check those, and that the "
               "function is smooth";
    if (!needs_probe(solver))
        return "precision limit: rounding keeps the gradient above the tolerance; raise that, or "
               "leave it at its default";
    return solver->space.fp64 ? "precision limit: no lower point can be found, but the gradient is "
                                "not small; the function may have a kink, an edge or noise here"
                              : "precision limit: rounding hides any lower point; use dtype=fp64";
}
