#include "solve/point.h"

static const char *const callback_names[TW_CALLBACK_KINDS] = {
    [TALWEG_OBJECTIVE] = "TALWEG_OBJECTIVE",
    [TALWEG_PRODUCT] = "TALWEG_PRODUCT",
    [TALWEG_HESSIAN] = "TALWEG_HESSIAN",
};

talweg_status talweg_solver_set_callback(talweg_solver *solver, talweg_callback_kind kind,
                                         talweg_callback callback, void *user)
{
    TW_REQUIRE(solver);
    TW_TRY(tw_check_idle(solver));
    if ((unsigned)kind >= TW_CALLBACK_KINDS)
        return TW_FAIL(TALWEG_INVALID, "%s: %d is no talweg_callback_kind", solver->spec.owner,
                       (int)kind);
    solver->callbacks[kind] = (tw_callback){callback, user};
    tw_solver_restart(solver);
    return TALWEG_OK;
}

talweg_status tw_call(double *value, talweg_solver *solver, talweg_callback_kind kind, tw_buffer x,
                      tw_buffer vector, tw_buffer out)
{
    const tw_callback callback = solver->callbacks[kind];
    if (!callback.function)
        return TW_FAIL(TALWEG_INVALID, "%s needs a %s callback; see talweg_solver_set_callback",
                       solver->spec.owner, callback_names[kind]);
    talweg_report *report = &solver->report;
    uint64_t *const counts[] = {&report->evaluations, &report->products, &report->hessians};
    ++*counts[kind];

    talweg_call call = {solver->space.device->queue,
                        solver->space.size,
                        {x.handle},
                        {vector.handle},
                        {out.handle},
                        NAN};
    solver->busy = true;
    const talweg_reply reply = callback.function(&call, callback.user);
    solver->busy = false;
    solver->stopping = reply == TALWEG_STOP;
    if (reply != TALWEG_CONTINUE)
        return TW_FAIL(TALWEG_CALLBACK_ERROR, "%s: the %s callback %s", solver->spec.owner,
                       callback_names[kind], solver->stopping ? "asked to stop" : "failed");
    if (value)
        *value = call.value;
    return TALWEG_OK;
}

talweg_status tw_place(talweg_solver *solver, tw_buffer direction, double step)
{
    const tw_space *space = &solver->space;
    TW_TRY(TW_LAUNCH(space, TW_PLACE, space->tiles, TW_TILES(space), TW_BUFFER(solver->trial.x),
                     TW_BUFFER(solver->current.x), TW_BUFFER(solver->current.gradient),
                     TW_BUFFER(direction), TW_REAL(space, step), TW_BOX(space)));
    return tw_note_placement(solver, step);
}

talweg_status tw_note_placement(talweg_solver *solver, double step)
{
    double row[4];
    TW_TRY(tw_space_collect(&row, &solver->space, 1, 2));
    tw_point *trial = &solver->trial;
    trial->step = step;
    trial->forecast = row[0];
    trial->start_slope = row[1];
    trial->distance = row[2];
    trial->size = row[3];
    return TALWEG_OK;
}

talweg_status tw_measure(tw_point *point, talweg_solver *solver, tw_buffer direction)
{
    const tw_space *space = &solver->space;
    cl_mem along = direction.handle ? direction.handle : point->gradient.handle;
    TW_TRY(TW_LAUNCH(space, TW_MEASURE, space->tiles, TW_TILES(space), TW_BUFFER(point->x),
                     TW_ARGUMENT(space->bounded), TW_BUFFER(point->gradient), TW_ARGUMENT(along),
                     TW_REAL(space, direction.handle ? 1 : 0), TW_BOX(space)));
    double row[4];
    TW_TRY(tw_space_collect(&row, space, 1, 2));
    const double poison = row[1]; /* 0, or NaN if the gradient is not finite */
    point->slope = row[0] + poison;
    point->norm = row[3];
    return TALWEG_OK;
}

talweg_status tw_evaluate(tw_point *point, talweg_solver *solver, tw_buffer direction)
{
    point->value = INFINITY;
    if (!isfinite(point->size))
        return TALWEG_OK;
    double value;
    TW_TRY(tw_call(&value, solver, TALWEG_OBJECTIVE, point->x, (tw_buffer){0}, point->gradient));
    solver->plunged |= value == -INFINITY;
    if (isfinite(value))
        TW_TRY(tw_measure(point, solver, direction));
    if (isfinite(value) && isfinite(point->slope)) {
        point->value = value;
        return TALWEG_OK;
    }
    /* BLAS routines read their output even with beta 0, so a NaN left here would never go. */
    return tw_assign(&solver->space, point->gradient, TW_NO_TERM);
}

talweg_status tw_try(talweg_solver *solver)
{
    tw_point *trial = &solver->trial;
    TW_TRY(tw_evaluate(trial, solver, solver->direction));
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
    const double ceiling = solver->lowest_value + tw_noise(solver, solver->lowest_value);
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
    if (solver->trial.value < fmin(solver->lowest_value, solver->kept.value))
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

double tw_difference_reach(const talweg_solver *solver)
{
    return sqrt(solver->space.epsilon) * fmax(1, solver->current.size);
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
                          double peak)
{
    if (solver->callbacks[TALWEG_PRODUCT].function || solver->method->is_linear) {
        TW_TRY(tw_call(NULL, solver, TALWEG_PRODUCT, solver->current.x, vector, out));
        TW_TRY(tw_survey(sums, &solver->space, out, TW_TERM(1, vector)));
    } else {
        const double step = tw_unit_of(tw_difference_reach(solver) / peak);
        TW_TRY(difference(sums, solver, out, vector, step));
        if (!isfinite(sums->peak)) /* at the edge of the function's domain */
            TW_TRY(difference(sums, solver, out, vector, -step));
    }
    if (isfinite(sums->peak) && isfinite(sums->product))
        return TALWEG_OK;
    TW_TRY(tw_assign(&solver->space, out, TW_NO_TERM));
    return TW_FAIL(TALWEG_NONFINITE, "%s: a product with the Hessian is not finite; check it at x",
                   solver->spec.owner);
}
