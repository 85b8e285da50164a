/* Nonlinear conjugate gradients: d = -g + beta d, in the scaled unknowns. Steepest descent is the
 * case beta = 0.
 *
 * The stored direction is d divided by the unit of the gradient that it was made from. */
#include "solve/scale.h"
#include "solve/search.h"

enum {
    POLAK_RIBIERE,
    FLETCHER_REEVES,
    HAGER_ZHANG
};

static const talweg_option cg_options[] = {
    {"formula", TALWEG_CHOICE, POLAK_RIBIERE, NULL, "how much of the last direction to keep",
     "polak-ribiere fletcher-reeves hager-zhang"},
    {0},
};

typedef struct {
    double carry;    /* the old stored direction's weight in the next */
    double forecast; /* of the last step */
} cg_state;

static talweg_status aim(talweg_solver *solver)
{
    const cg_state *cg = solver->state;
    const tw_buffer gradient = solver->current.gradient;
    tw_sums sums;
    TW_TRY(tw_combine(&sums, &solver->space, solver->direction,
                      TW_SCALED_TERM(-1 / tw_unit_of(solver->current.scaled_norm), gradient, 2),
                      TW_TERM(cg->carry, solver->direction), TW_TERM(1, gradient)));
    /* Expect to gain as much as last time. */
    return tw_place(solver, solver->direction, cg->forecast / sums.product);
}

static talweg_status learn_step(talweg_solver *solver)
{
    cg_state *cg = solver->state;
    *cg = (cg_state){.forecast = solver->current.forecast};
    solver->informed = true;
    return TALWEG_OK;
}

/* `change` holds the products of y = g - g_old and g, in units of `unit`. */
static double beta_of(const talweg_solver *solver, tw_sums change, double unit)
{
    const tw_point *current = &solver->current;
    const double yy = change.square, yg = change.product, gg = change.probe_square;
    const double old_gg = yy - 2 * yg + gg;
    switch ((int)tw_solver_option(solver, "formula")) {
    case FLETCHER_REEVES:
        /* Powell's restart, once successive gradients are far from orthogonal. */
        return fabs(gg - yg) < 0.2 * gg ? gg / old_gg : 0;
    case HAGER_ZHANG: {
        const double per_slope = tw_unit_of(solver->trial.scaled_norm) / unit / unit;
        const double dg = current->slope * per_slope, old_dg = current->start_slope * per_slope;
        /* A floor on beta keeps the method convergent; this one does not depend on f's scale. */
        return fmax((yg - 2 * yy * dg / (dg - old_dg)) / (dg - old_dg), -0.4 * gg / old_gg);
    }
    default:
        return fmax(yg / old_gg, 0);
    }
}

static talweg_status learn_direction(talweg_solver *solver)
{
    const tw_point *current = &solver->current, *old = &solver->trial;
    const double unit = tw_unit_of(fmax(current->scaled_norm, old->scaled_norm));
    tw_sums change;
    TW_TRY(tw_combine(&change, &solver->space, old->gradient,
                      TW_SCALED_TERM(1 / unit, current->gradient, 1),
                      TW_SCALED_TERM(-1 / unit, old->gradient, 1),
                      TW_SCALED_TERM(1 / unit, current->gradient, 1)));
    TW_TRY(learn_step(solver));
    cg_state *cg = solver->state;
    cg->carry = beta_of(solver, change, unit) * tw_unit_of(old->scaled_norm) /
                tw_unit_of(current->scaled_norm);
    return TALWEG_OK;
}

static talweg_status iterate_gd(bool *moved, talweg_solver *solver)
{
    return tw_descend(moved, solver, (tw_descent){aim, learn_step});
}

static talweg_status iterate_cg(bool *moved, talweg_solver *solver)
{
    return tw_descend(moved, solver, (tw_descent){aim, learn_direction});
}

const tw_method tw_gd = {
    .about = {"gd", "Steepest descent with a line search"},
    .options = {tw_search_options, tw_scale_options},
    .state_size = sizeof(cg_state),
    .iterate = iterate_gd,
};

const tw_method tw_cg = {
    .about = {"cg", "Nonlinear conjugate gradients"},
    .options = {cg_options, tw_search_options, tw_scale_options},
    .defaults = "c2=0.1",
    .state_size = sizeof(cg_state),
    .iterate = iterate_cg,
};
