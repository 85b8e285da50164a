/* A solver's options and status, as every other part reads them. */
#include "solve/solver.h"

#include <math.h>

double tw_option_or(const tw_spec *spec, const char *key, double absent)
{
    const int index = tw_spec_index(spec, key);
    return index < 0 ? absent : spec->values[index];
}

double tw_solver_option(const talweg_solver *solver, const char *key)
{
    return tw_option_or(&solver->spec, key, NAN);
}

bool tw_is_given(const talweg_solver *solver, const char *key)
{
    const int index = tw_spec_index(&solver->spec, key);
    return index >= 0 && solver->spec.given[index];
}

bool tw_is_least_squares(const talweg_solver *solver)
{
    return solver->method->main_callback == TALWEG_RESIDUALS;
}

talweg_status tw_check_idle(const talweg_solver *solver)
{
    if (!solver->busy)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "%s: a callback cannot drive or change its own solver; reply TALWEG_STOP first",
                   solver->spec.owner);
}

talweg_status tw_check_smooth(const talweg_solver *solver)
{
    if (solver->space.traits[TW_L1].given)
        return TW_FAIL(TALWEG_INVALID,
                       "%s: l1 puts kinks in the function; examine it in a solver without l1",
                       solver->spec.owner);
    return tw_check_idle(solver);
}

talweg_status tw_check_access(const talweg_solver *solver, const tw_method *owner, const char *what,
                              size_t count, size_t needed)
{
    if (solver->method != owner)
        return TW_FAIL(TALWEG_INVALID, "%s keeps no %s; use %s", solver->spec.owner, what,
                       owner->about.name);
    if (count != needed)
        return TW_FAIL(TALWEG_INVALID, "%s: the count must be %zu for its %s, not %zu",
                       solver->spec.owner, needed, what, count);
    return tw_check_idle(solver);
}

void tw_solver_restart(talweg_solver *solver)
{
    solver->started = solver->informed = false;
    solver->host_x_serial = 0;
    solver->kept.value = INFINITY;
    solver->report = (talweg_report){.value = NAN, .gradient_norm = NAN};
    if (solver->method->restart)
        solver->method->restart(solver);
}

void tw_forget_scaled_state(talweg_solver *solver)
{
    solver->informed = false;
    if (solver->method->forget)
        solver->method->forget(solver);
}

bool tw_has_automatic_gtol(const talweg_solver *solver)
{
    return tw_solver_option(solver, "gtol") == TW_AUTO;
}

double tw_total_fall(const talweg_solver *solver)
{
    return solver->start.value - solver->current.value;
}

double tw_solver_tolerance(const talweg_solver *solver)
{
    const double gtol = tw_has_automatic_gtol(solver) ? 0 : tw_solver_option(solver, "gtol");
    return fmax(gtol, tw_solver_option(solver, "rtol") * solver->start.norm);
}
