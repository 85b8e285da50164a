/* A search for a step that meets the strong Wolfe conditions. It widens an interval until that
 * must hold one, and then narrows it, by cubic interpolation with Moré and Thuente's safeguards. */
#include "solve/search.h"

const talweg_option tw_search_options[] = {
    {"c1", TALWEG_NUMBER, 1e-4, "(0, 1)", "the share of the forecast decrease that a step needs"},
    {"c2", TALWEG_NUMBER, 0.9, "(0, 1)", "the share of the slope that may remain after a step"},
    {"max_trials", TALWEG_INTEGER, 40, "[1, 1e6]", "the most points that one search tries"},
    {0},
};

typedef struct {
    tw_point low;    /* the lowest point that decreases enough; its slope leads towards `high` */
    tw_point high;   /* the far end of the interval once it is closed; until then, the last `low` */
    bool closed;     /* whether the interval is known to hold a step */
    double width[2]; /* of the closed interval, one and two trials ago */
    double stride;   /* grows while the step is off by orders of magnitude */
} interval;

static double extrapolate(interval *line, const talweg_solver *solver)
{
    const tw_point *last = &line->high, *low = &line->low;
    const double gap = low->step - last->step, furthest = low->step + line->stride * gap;
    line->stride *= 2;
    if (low->slope <= last->slope)
        return furthest;
    const double cubic = tw_cubic_minimum(solver, last, low);
    const double secant = low->step + gap * low->slope / (last->slope - low->slope);
    return fmin(fmax(cubic > low->step ? cubic : secant, low->step + gap / 10), furthest);
}

/* Where to try next, as a share of the way from `low` to `high`. */
static double interpolate(interval *line, const talweg_solver *solver)
{
    const tw_point *low = &line->low, *high = &line->high;
    const double width = high->step - low->step;
    const bool slow = fabs(width) > 0.66 * line->width[1];
    line->width[1] = line->width[0];
    line->width[0] = fabs(width);
    if (!isfinite(high->value)) {
        line->stride *= 2;
        return low->step == 0 ? 2 / line->stride : 0.5;
    }

    const double rise = tw_rise(solver, low, high), fall = -low->slope * width;
    const double cubic = (tw_cubic_minimum(solver, low, high) - low->step) / width;
    const double quadratic = fall / (2 * (rise + fall));
    /* Up a steep wall the cubic stays too far out, and the quadratic comes too close. */
    const double share = cubic > quadratic && rise > 0 ? (cubic + quadratic) / 2 : cubic;
    return slow || !(share > 0 && share < 1) ? 0.5 : fmin(fmax(share, 1e-4), 0.99);
}

static double next_step(interval *line, const talweg_solver *solver)
{
    if (!line->closed)
        return extrapolate(line, solver);
    return line->low.step + interpolate(line, solver) * (line->high.step - line->low.step);
}

static void narrow(interval *line, const tw_point *trial, bool lower)
{
    if (!lower) {
        line->high = *trial;
        line->closed = true;
        return;
    }
    const bool turned = trial->slope * (trial->step - line->low.step) >= 0;
    if (turned || !line->closed)
        line->high = line->low;
    line->closed |= turned;
    line->low = *trial;
}

/* Bounds put kinks in the path, where the slope jumps past 0: there any slope upwards will do. */
static bool is_flat(const talweg_solver *solver)
{
    const tw_point *trial = &solver->trial;
    const double limit = -tw_solver_option(solver, "c2") * trial->start_slope;
    return trial->slope >= -limit && (trial->slope <= limit || solver->space.bounded);
}

/* Whether the interval is too narrow to hold a point unlike its ends. */
static bool is_spent(const interval *line, const talweg_solver *solver)
{
    const tw_point *trial = &solver->trial, *low = &line->low;
    return line->closed &&
           (fabs(line->high.step - low->step) <= 4 * solver->space.epsilon * low->step ||
            (trial->value == low->value && trial->slope == low->slope));
}

/* Begins with the trial that is already placed. */
static talweg_status search(bool *found, talweg_solver *solver, tw_measurer measure)
{
    const tw_point *trial = &solver->trial;
    interval line = {.low = tw_origin(solver), .width = {INFINITY, INFINITY}, .stride = 4};
    *found = false;
    if (!(line.low.slope < 0 && isfinite(line.low.slope)))
        return TALWEG_OK;
    const int max_trials = (int)tw_solver_option(solver, "max_trials");
    for (int trials = 0; trials < max_trials; trials++) {
        if (trial->distance == 0) {
            if (line.closed)
                break;
            TW_TRY(tw_place(solver, solver->direction, trial->step * 16));
            continue;
        }
        TW_TRY(tw_try(solver, measure));
        const bool lower = tw_is_lower(solver, tw_solver_option(solver, "c1")) &&
                           tw_rise(solver, &line.low, trial) <= 0;
        *found = lower && (is_flat(solver) || tw_has_run_off(solver, trial));
        if (*found)
            break;
        const bool spent = is_spent(&line, solver);
        narrow(&line, trial, lower);
        tw_keep(solver);
        if (spent)
            break;
        TW_TRY(tw_place(solver, solver->direction, next_step(&line, solver)));
    }
    return TALWEG_OK;
}

static talweg_status search_and_move(bool *moved, talweg_solver *solver, tw_measurer measure)
{
    TW_TRY(search(moved, solver, measure));
    if (*moved) {
        solver->plunged = false; /* it was a pit that the search stepped back from */
        tw_accept(solver);
    } else {
        *moved = tw_accept_kept(solver);
    }
    return TALWEG_OK;
}

/* Without any sense of the curvature, the first trial moves no unknown by over half its scale. */
static talweg_status aim_steepest(talweg_solver *solver)
{
    const tw_space *space = &solver->space;
    const tw_point *current = &solver->current;
    const double unit = tw_unit_of(current->scaled_norm);
    TW_TRY(TW_LAUNCH(space, TW_POINT_DOWNHILL, space->tiles, TW_TILES(space),
                     TW_BUFFER(solver->direction), TW_BUFFER(current->x),
                     TW_BUFFER(current->gradient), TW_REAL(space, 1 / unit), TW_TRAITS(space)));
    return tw_place(solver, solver->direction, unit / current->scaled_norm / 2);
}

talweg_status tw_descend(bool *moved, talweg_solver *solver, tw_descent descent)
{
    *moved = false;
    if (solver->informed) {
        TW_TRY(descent.aim(solver));
        TW_TRY(search_and_move(moved, solver, descent.measure));
    }
    if (!*moved) {
        solver->informed = false;
        TW_TRY(aim_steepest(solver));
        TW_TRY(search_and_move(moved, solver, descent.measure));
    }
    return *moved && descent.learn ? descent.learn(solver) : TALWEG_OK;
}

bool tw_is_curved(const talweg_solver *solver, double curvature)
{
    return isfinite(curvature) &&
           curvature > solver->space.epsilon * fabs(solver->current.forecast);
}
