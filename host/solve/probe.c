/* The gradient of an unknown is also small where its unit is: a length in micrometres, say. So this
 * moves all unknowns downhill by a distance that grows, and leaves each one behind once it has lost
 * half its slope. Near a minimum that is all of them within a few evaluations. One that goes on
 * has a long way down, whatever its scale and however stiff the others are. */
#include "solve/probe.h"

#include <float.h>

static const double growth = 16;

static talweg_status keep_falling(bool *any, const talweg_solver *solver)
{
    const tw_space *space = &solver->space;
    double row[4];
    TW_TRY(TW_LAUNCH(space, TW_KEEP_FALLING, space->tiles, TW_TILES(space),
                     TW_BUFFER(solver->direction), TW_BUFFER(solver->current.gradient),
                     TW_BUFFER(solver->trial.x), TW_BUFFER(solver->trial.gradient), TW_BOX(space)));
    TW_TRY(tw_space_collect(&row, space, 1, 3));
    *any = row[3] > 0;
    return TALWEG_OK;
}

talweg_status tw_probe(bool *moved, talweg_solver *solver, double fall)
{
    const tw_space *space = &solver->space;
    const tw_point *current = &solver->current, *trial = &solver->trial;
    const tw_buffer direction = solver->direction;
    const double noise = tw_noise(solver, current->value);
    solver->informed = false; /* a method may keep its past in the direction */
    TW_TRY(tw_scatter(space, direction, 0, space->size, 1));
    TW_TRY(TW_LAUNCH(space, TW_TURN_DOWNHILL, space->tiles, TW_TILES(space), TW_BUFFER(direction),
                     TW_BUFFER(current->gradient)));
    /* The first step is short even beside large unknowns, or a small one would overshoot so far as
     * to change their slopes. The last is one that runs off, if no other has ended it. */
    double step = fmax(1e-8, 16 * space->epsilon);
    for (bool more = true; more;) {
        TW_TRY(tw_place(solver, direction, step));
        step *= growth;
        TW_TRY(tw_evaluate(&solver->trial, solver, direction));
        if (!isfinite(trial->value))
            break;
        /* A callback that leaves the gradient at 0 would make any start a minimum. */
        solver->suspect |= current->norm == 0 && trial->norm == 0 &&
                           fabs(trial->value - current->value) > fmax(noise, FLT_MIN);
        TW_TRY(keep_falling(&more, solver));
        more &= !tw_has_run_off(solver, trial);
        /* A slope that lasts over a whole unit shows that the unit is wrong. Then a slight fall
         * counts too, as it may be the side of a valley that only several unknowns can follow. */
        const double enough = more && trial->distance >= 1 ? fall * TW_AUTO_GTOL : fall;
        if (!solver->suspect && trial->value < solver->lowest_value - fmax(enough, noise))
            tw_keep(solver);
    }
    *moved = tw_accept_kept(solver);
    return TALWEG_OK;
}
