/* gtol=auto compares only quantities of one unit, so no unit changes its verdict.
 *
 * The gradient enters as the sensitivity, the sum of |x g|: how much the value would change, to
 * first order, if each unknown moved by its own size. Near a minimum that is small beside the
 * value, unless the minimum is 0: then the value is the smaller of the two. Either could also be a
 * chance of where the function or the unknowns have their zero, so the steps must be short too. */
#include "solve/stopping.h"

enum {
    WINDOW = 10 /* iterations, over which stagnation is judged */
};

/* The largest ratio of the sensitivity and the value, one way or the other, at a minimum. */
static const double precision = 1e-6;
/* The most that the sensitivity may be of the value, where progress has ended. */
static const double rough_precision = 1e-2;
/* The longest last step, as a share of the unknowns' size or of the way that they have come. */
static const double short_step = 1e-5;
/* A window stagnates if it lowers the value by less than this share. */
static const double slow_fall = 1e-9;
/* A sum of small differences of large numbers may round by this share of its value. */
static const double hidden_fall = 1e-8;

void tw_begin_course(talweg_solver *solver)
{
    const tw_point *current = &solver->current;
    solver->course = (tw_course){.lowest_value = current->value,
                                 .lowest_norm = current->norm,
                                 .window_value = current->value,
                                 .last_step = INFINITY,
                                 .rescaled_at = INFINITY};
}

static bool has_stagnated(const talweg_solver *solver)
{
    const double value = solver->current.value, size = fabs(value);
    const double slow = slow_fall * fmin(size, tw_total_fall(solver));
    return solver->course.window_value - value <= fmax(slow, solver->space.epsilon * size);
}

void tw_note_move(talweg_solver *solver)
{
    const tw_point *current = &solver->current;
    tw_course *course = &solver->course;
    const bool better =
        current->value < course->lowest_value || current->norm < course->lowest_norm;
    course->idle = better ? 0 : course->idle + 1;
    course->lowest_value = fmin(course->lowest_value, current->value);
    course->lowest_norm = fmin(course->lowest_norm, current->norm);
    const double step = current->step * current->pace;
    course->travelled += step;
    /* A step that all but removed the gradient has left much less than its own length to go. */
    course->last_step = step * fmin(1, 100 * current->scaled_norm / solver->trial.scaled_norm);

    const bool ends_window = solver->report.iterations % WINDOW == 0;
    course->stagnant = ends_window && has_stagnated(solver);
    if (ends_window)
        course->window_value = current->value;
}

void tw_distrust_last_move(talweg_solver *solver)
{
    solver->course.idle = 0;
    solver->course.last_step = INFINITY;
    solver->course.stagnant = false;
}

bool tw_is_roughly_stationary(const talweg_solver *solver)
{
    return solver->current.sensitivity <= rough_precision * fabs(solver->current.value);
}

bool tw_meets_given_tolerance(const talweg_solver *solver)
{
    const bool is_given = !tw_has_automatic_gtol(solver) || tw_solver_option(solver, "rtol") > 0;
    return is_given && solver->current.norm <= tw_solver_tolerance(solver);
}

static bool looks_like_minimum(const talweg_solver *solver)
{
    const tw_point *current = &solver->current;
    const tw_course *course = &solver->course;
    const double value = fabs(current->value), sensitivity = current->sensitivity;
    if (current->norm == 0 || (course->stagnant && tw_is_roughly_stationary(solver)))
        return true;
    if (tw_is_least_squares(solver)) /* its model tells it more exactly */
        return false;
    const double size = fmin(fmax(current->scaled_size, TW_LEAST_SIZE), course->travelled);
    /* Where the unknowns go to 0 along with the value, the two stay in proportion. */
    return course->last_step <= short_step * size &&
           (sensitivity <= precision * value || value <= precision * sensitivity ||
            value <= TW_NEGLIGIBLE * tw_total_fall(solver));
}

bool tw_is_stationary(const talweg_solver *solver)
{
    return tw_meets_given_tolerance(solver) ||
           (tw_has_automatic_gtol(solver) && looks_like_minimum(solver));
}

bool tw_is_slight(const talweg_solver *solver, double before)
{
    const tw_point *current = &solver->current;
    if (solver->suspect) /* a wrong gradient makes for slight moves too */
        return false;
    const double scale =
        fmax(fmax(fabs(before), fabs(current->value)), tw_is_least_squares(solver) ? 0 : 1);
    return fabs(before - current->value) < tw_solver_option(solver, "ftol") * scale ||
           current->distance < tw_solver_option(solver, "xtol") ||
           current->distance < tw_solver_option(solver, "xrtol") * current->size;
}

bool tw_is_at_rounding_floor(const talweg_solver *solver, double stiffness)
{
    const double value = fabs(solver->current.value), sensitivity = solver->current.sensitivity;
    /* The gradient vanishes within this share of the unknowns' sizes. */
    const double reach = sensitivity / stiffness;
    return reach <= 64 * solver->space.epsilon || reach * sensitivity <= hidden_fall * value ||
           value <= precision * sensitivity;
}
