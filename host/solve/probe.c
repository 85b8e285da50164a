/* An unknown may have a small gradient and still be far from its minimum: on a plateau, or where it
 * started at 0 and its unit is small. So this moves all unknowns downhill by a growing share of
 * their sizes, and leaves each one behind once it has lost half its slope. Near a minimum that is
 * all of them within a few evaluations. One that goes on has a long way down, whatever its scale
 * and however stiff the others are. */
#include "solve/probe.h"

#include <float.h>

static const double growth = 16;
/* A fall matters from this share of the value. */
static const double least_fall = 1e-6;

static talweg_status aim(talweg_solver *solver)
{
    const tw_space *space = &solver->space;
    solver->informed = false; /* a method may keep its past in the direction */
    TW_TRY(tw_scatter(space, solver->direction, 0, space->size, 1));
    return TW_LAUNCH(space, TW_TURN_DOWNHILL, space->tiles, TW_TILES(space),
                     TW_BUFFER(solver->direction), TW_BUFFER(solver->current.x),
                     TW_BUFFER(solver->current.gradient), TW_REAL(space, TW_LEAST_SIZE),
                     TW_TRAITS(space));
}

/* Measures the trial and drops the unknowns that are done, with one wait. The trial's pace becomes
 * 0 once none is left. */
static talweg_status measure_and_drop(talweg_solver *solver)
{
    const tw_space *space = &solver->space;
    tw_point *trial = &solver->trial;
    double rows[TW_PAIR_ROW][4];
    TW_TRY(TW_LAUNCH(space, TW_KEEP_FALLING, space->tiles, TW_TILES(space),
                     TW_BUFFER(solver->direction), TW_BUFFER(solver->current.x),
                     TW_BUFFER(solver->current.gradient), TW_BUFFER(trial->x),
                     TW_BUFFER(trial->gradient), TW_TRAITS(space)));
    TW_TRY(tw_space_reduce(space, 0, TW_COUNT(rows), 2));
    TW_TRY(tw_space_fetch(rows, space, 0, TW_COUNT(rows), 2));
    tw_take_measure(trial, rows + TW_MEASURE_ROW);
    if (rows[0][3] == 0)
        trial->pace = 0;
    return TALWEG_OK;
}

static bool contradicts_gradient(const talweg_solver *solver, double enough)
{
    const tw_point *current = &solver->current, *trial = &solver->trial;
    /* A callback that leaves the gradient at 0 would make any start a minimum. */
    if (current->norm == 0 && trial->norm == 0)
        return fabs(trial->value - current->value) >
               fmax(tw_noise(solver, current->value), FLT_MIN);
    const double promise = -fmax(trial->forecast, trial->step * trial->slope);
    /* Over a short step, noise that the solver cannot know of may hide a slight fall. */
    const double hidden = trial->step < 1e-2 ? least_fall * fabs(current->value) : 0;
    return trial->value >= current->value && promise > 10 * fmax(enough, hidden);
}

talweg_status tw_probe(tw_probe_result *out, talweg_solver *solver)
{
    const tw_point *current = &solver->current, *trial = &solver->trial;
    const double noise = tw_noise(solver, current->value), fall = tw_total_fall(solver);
    double enough =
        fmax(fmax(least_fall * fmin(fabs(current->value), fall), TW_NEGLIGIBLE * fall), noise);
    *out = (tw_probe_result){.stiffness = NAN};
    solver->suspect = false;
    TW_TRY(aim(solver));
    /* The last step is one that runs off, if no other has ended it. */
    const double first_step = fmax(1e-6, 64 * solver->space.epsilon);
    double step = first_step;
    for (bool more = true; more;) {
        TW_TRY(tw_place(solver, solver->direction, step));
        TW_TRY(tw_evaluate_trial(solver, measure_and_drop));
        if (trial->value >= solver->kept.value) /* outside the domain, or past the valley found */
            break;
        if (step == first_step) {
            out->stiffness = trial->sensitivity / step;
            /* Where the minimum is 0, any fall is a large share of the value. So it must also be
             * more than an error of 1e-5 in the unknowns would cause. */
            enough = fmax(enough, 1e-10 * out->stiffness);
        }
        more = trial->pace > 0 && !tw_has_run_off(solver, trial);
        solver->suspect |= contradicts_gradient(solver, enough);
        /* A slope that lasts over an unknown's whole size shows that the scale is wrong. Then a
         * slight fall counts too, as it may be the side of a valley that needs several unknowns. */
        const double needed = more && step >= 1 ? noise : enough;
        if (!solver->suspect && trial->value < solver->course.lowest_value - needed)
            tw_keep(solver);
        step *= growth;
    }
    out->moved = tw_accept_kept(solver);
    return TALWEG_OK;
}
