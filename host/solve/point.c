#include "solve/point.h"

talweg_status tw_place(talweg_solver *solver, tw_buffer direction, double step)
{
    const tw_space *space = &solver->space;
    TW_TRY(TW_LAUNCH(space, TW_PLACE, space->tiles, TW_TILES(space), TW_BUFFER(solver->trial.x),
                     TW_BUFFER(solver->current.x), TW_BUFFER(solver->current.gradient),
                     TW_BUFFER(direction), TW_REAL(space, step), TW_TRAITS(space)));
    return tw_note_placement(solver, step);
}

talweg_status tw_note_placement(talweg_solver *solver, double step)
{
    double row[4];
    TW_TRY(tw_prefetch(solver, solver->trial.x));
    TW_TRY(tw_space_collect(row, &solver->space, 2));
    tw_take_placement(&solver->trial, row, step);
    return TALWEG_OK;
}

void tw_take_placement(tw_point *trial, const double row[4], double step)
{
    trial->step = step;
    trial->forecast = row[0];
    trial->start_slope = row[1];
    trial->distance = row[2];
    trial->size = row[3];
}

void tw_take_measure(tw_point *point, double rows[2][4])
{
    point->slope = rows[0][0];
    point->sensitivity = rows[0][1];
    point->norm = rows[0][2];
    point->scaled_norm = rows[0][3];
    point->penalty = rows[1][0];
    point->pace = rows[1][2];
    point->scaled_size = rows[1][3];
}

talweg_status tw_measure(tw_point *point, talweg_solver *solver, tw_buffer direction)
{
    const tw_space *space = &solver->space;
    cl_mem along = direction.handle ? direction.handle : point->gradient.handle;
    double rows[2][4];
    TW_TRY(TW_LAUNCH(space, TW_MEASURE, space->tiles, TW_TILES(space), TW_BUFFER(point->x),
                     TW_BUFFER(point->gradient), TW_ARGUMENT(along),
                     TW_REAL(space, direction.handle ? 1 : 0), TW_TRAITS(space)));
    TW_TRY(tw_space_reduce(space, TW_MEASURE_ROW, TW_COUNT(rows), 2));
    TW_TRY(tw_space_fetch(rows, space, TW_MEASURE_ROW, TW_COUNT(rows), 2));
    tw_take_measure(point, rows);
    return TALWEG_OK;
}

static talweg_status evaluate(tw_point *point, talweg_solver *solver, tw_buffer direction,
                              tw_measurer measure)
{
    point->value = INFINITY;
    if (!isfinite(point->size))
        return TALWEG_OK;
    double value;
    TW_TRY(solver->method->evaluate ? solver->method->evaluate(&value, solver, point)
                                    : tw_call(&value, solver, TALWEG_OBJECTIVE, point->x,
                                              (tw_buffer){0}, point->gradient));
    solver->plunged |= value == -INFINITY;
    if (isfinite(value))
        TW_TRY(measure ? measure(solver) : tw_measure(point, solver, direction));
    if (isfinite(value) && isfinite(point->slope)) {
        point->value = value + point->penalty;
        return TALWEG_OK;
    }
    /* BLAS routines read their output even with beta 0, so a NaN left here would never go. */
    return tw_assign(&solver->space, point->gradient, TW_NO_TERM);
}

talweg_status tw_evaluate(tw_point *point, talweg_solver *solver, tw_buffer direction)
{
    return evaluate(point, solver, direction, NULL);
}

talweg_status tw_evaluate_trial(talweg_solver *solver, tw_measurer measure)
{
    return evaluate(&solver->trial, solver, solver->direction, measure);
}

talweg_status tw_try(talweg_solver *solver, tw_measurer measure)
{
    const tw_point *trial = &solver->trial;
    TW_TRY(tw_evaluate_trial(solver, measure));
    if (!isfinite(trial->value))
        return TALWEG_OK;
    const double value = solver->current.value;
    if (solver->finite_trials++ == 0)
        solver->suspect = trial->value > value + tw_noise(solver, value);
    solver->suspect &= trial->slope < 0;
    return TALWEG_OK;
}

double tw_noise(const talweg_solver *solver, double value)
{
    /* fp64 can afford to allow for a long sum. */
    return (solver->space.fp64 ? 1024 : 16) * solver->space.epsilon * fabs(value);
}

double tw_rise(const talweg_solver *solver, const tw_point *from, const tw_point *to)
{
    const double rise = to->value - from->value, noise = tw_noise(solver, from->value);
    const double by_slopes = (to->step - from->step) * (from->slope + to->slope) / 2;
    return fabs(rise) <= noise && fabs(by_slopes) <= noise && !solver->suspect ? by_slopes : rise;
}

tw_point tw_origin(const talweg_solver *solver)
{
    return (tw_point){.value = solver->current.value, .slope = solver->trial.start_slope};
}

bool tw_is_lower(const talweg_solver *solver, double share)
{
    const tw_point origin = tw_origin(solver), *trial = &solver->trial;
    /* Rises that hide in the noise must not add up. */
    const double ceiling =
        solver->course.lowest_value + tw_noise(solver, solver->course.lowest_value);
    return trial->value <= ceiling &&
           tw_rise(solver, &origin, trial) < share * fmin(trial->forecast, 0);
}

bool tw_has_run_off(const talweg_solver *solver, const tw_point *point)
{
    return point->size > 1e18 * fmax(1, solver->start.size) ||
           point->value < -1e30 * fmax(1, fabs(solver->start.value));
}

double tw_cubic_minimum(const talweg_solver *solver, const tw_point *a, const tw_point *b)
{
    const double width = b->step - a->step;
    const double bend = a->slope + b->slope - 3 * tw_rise(solver, a, b) / width;
    const double unit = fmax(fabs(bend), fmax(fabs(a->slope), fabs(b->slope)));
    const double square = (bend / unit) * (bend / unit) - (a->slope / unit) * (b->slope / unit);
    const double root = copysign(unit * sqrt(square), width);
    return a->step + width * (root + bend - a->slope) / (b->slope - a->slope + 2 * root);
}

static void swap(tw_point *a, tw_point *b)
{
    const tw_point first = *a;
    *a = *b;
    *b = first;
}

void tw_keep(talweg_solver *solver)
{
    if (solver->trial.value < fmin(solver->course.lowest_value, solver->kept.value))
        swap(&solver->trial, &solver->kept);
}

void tw_accept(talweg_solver *solver)
{
    if (solver->kept.value < solver->trial.value - tw_noise(solver, solver->kept.value))
        swap(&solver->trial, &solver->kept);
    swap(&solver->current, &solver->trial);
    solver->kept.value = INFINITY;
}

bool tw_accept_kept(talweg_solver *solver)
{
    if (!isfinite(solver->kept.value))
        return false;
    solver->trial.value = INFINITY;
    tw_accept(solver);
    return true;
}

double tw_scaled_reach(const talweg_solver *solver)
{
    return sqrt(solver->space.epsilon) * fmax(1, solver->current.scaled_size);
}

static talweg_status difference(tw_sums *sums, talweg_solver *solver, tw_buffer out,
                                tw_buffer vector, double step)
{
    const tw_space *space = &solver->space;
    double value;
    TW_TRY(tw_place(solver, vector, step));
    TW_TRY(tw_call(&value, solver, TALWEG_OBJECTIVE, solver->trial.x, (tw_buffer){0}, out));
    TW_TRY(tw_combine(sums, space, out, TW_TERM(1 / step, out),
                      TW_TERM(-1 / step, solver->current.gradient), TW_TERM(1, vector)));
    if (isfinite(value) && isfinite(sums->peak))
        return TALWEG_OK;
    sums->peak = NAN;
    return tw_assign(space, out, TW_NO_TERM);
}

talweg_status tw_multiply(tw_sums *sums, talweg_solver *solver, tw_buffer out, tw_buffer vector,
                          double step)
{
    if (solver->method->multiply) {
        TW_TRY(solver->method->multiply(solver, out, vector));
        TW_TRY(tw_survey(sums, &solver->space, out, TW_TERM(1, vector)));
    } else if (solver->callbacks[TALWEG_PRODUCT].function || solver->method->is_linear) {
        TW_TRY(tw_call(NULL, solver, TALWEG_PRODUCT, solver->current.x, vector, out));
        TW_TRY(tw_survey(sums, &solver->space, out, TW_TERM(1, vector)));
    } else {
        step = tw_unit_of(step);
        TW_TRY(difference(sums, solver, out, vector, step));
        if (!isfinite(sums->peak)) /* at the edge of the function's domain */
            TW_TRY(difference(sums, solver, out, vector, -step));
    }
    if (isfinite(sums->peak) && isfinite(sums->product))
        return TALWEG_OK;
    TW_TRY(tw_assign(&solver->space, out, TW_NO_TERM));
    return TW_FAIL(TALWEG_NONFINITE, "%s: a product with the %s is not finite; check it at x",
                   solver->spec.owner, tw_is_least_squares(solver) ? "Jacobian" : "Hessian");
}
