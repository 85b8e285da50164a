/* Truncated Newton in a trust region. Conjugate gradients lower the quadratic model until they are
 * near its minimum, reach the region's edge, or find negative curvature, which they follow to the
 * edge (Steihaug). Lengths are those of the scaled unknowns. */
#include "solve/krylov.h"
#include "solve/scale.h"

enum {
    MAX_TRIALS = 40
};

static const talweg_option newton_cg_options[] = {
    {"radius", TALWEG_NUMBER, 1, "(0, inf)",
     "the first trust region, as a root mean square change of the scaled unknowns"},
    {"max_radius", TALWEG_NUMBER, INFINITY, "(0, inf]", "the largest trust region"},
    TW_CG_STEPS_OPTION,
    {"escape", TALWEG_BOOLEAN, 1, NULL, "before converging, seek negative curvature and follow it"},
    {0},
};

typedef struct {
    double radius;
} region;

/* The length that an option for the region stands for. */
static double length_of(const talweg_solver *solver, const char *key)
{
    return tw_solver_option(solver, key) * sqrt((double)solver->space.size);
}

/* Shortens a step that fails, which needs no new products. */
static talweg_status backtrack(bool *found, talweg_solver *solver, double step)
{
    const tw_point *trial = &solver->trial;
    *found = false;
    for (int trials = 0; trials < MAX_TRIALS; trials++) {
        TW_TRY(tw_place(solver, solver->direction, step));
        if (trial->distance == 0)
            break;
        TW_TRY(tw_try(solver, NULL));
        *found = tw_is_lower(solver, 0);
        if (*found)
            break;
        const tw_point origin = tw_origin(solver);
        const double cubic = isfinite(trial->value) ? tw_cubic_minimum(solver, &origin, trial) : 0;
        step = fmin(fmax(cubic, step / 10), step / 2);
    }
    return TALWEG_OK;
}

static double next_radius(const talweg_solver *solver, tw_proposal tried, double radius)
{
    const tw_point origin = tw_origin(solver), *trial = &solver->trial;
    if (trial->step < 1)
        return trial->step * tried.length;
    const double agreement = tw_rise(solver, &origin, trial) / tried.change;
    if (agreement < 0.25)
        return tried.length / 2;
    if (agreement > 0.75 && tried.on_edge)
        return radius * (agreement > 0.95 ? 4 : 2);
    return radius;
}

static talweg_status iterate(bool *moved, talweg_solver *solver)
{
    region *trust = solver->state;
    if (!solver->informed)
        trust->radius = length_of(solver, "radius");
    solver->informed = true;
    trust->radius = fmin(trust->radius, length_of(solver, "max_radius"));
    /* A region that rounding swallows could never show that it is too small. */
    trust->radius = fmax(trust->radius, 4 * solver->space.epsilon * solver->current.scaled_size *
                                            sqrt((double)solver->space.size));
    tw_proposal step;
    TW_TRY(tw_assign(&solver->space, solver->work[0], TW_TERM(1, solver->current.gradient)));
    TW_TRY(tw_propose(&step, solver, trust->radius, tw_forcing(solver)));
    TW_TRY(backtrack(moved, solver, 1));
    if (*moved) {
        trust->radius = next_radius(solver, step, trust->radius);
        solver->plunged = false;
        tw_accept(solver);
    }
    return TALWEG_OK;
}

/* On a saddle's ridge the gradient has no part along the way down, so the model's steps never see
 * it. From a random residual they do. Gives the direction's length, or 0. */
static talweg_status seek_negative_curvature(double *length, talweg_solver *solver)
{
    const tw_space *space = &solver->space;
    const size_t steps = tw_min((size_t)tw_solver_option(solver, "lanczos_steps"), 2 * space->size);
    tw_krylov cg;
    TW_TRY(tw_scatter(space, solver->work[0], 0, space->size, 1));
    TW_TRY(tw_assign(space, solver->work[0], TW_SCALED_TERM(1, solver->work[0], -1)));
    TW_TRY(tw_krylov_begin_step(&cg, solver, 1));
    double largest = 0;
    *length = 0;
    /* Each eigenvector starts with a part near 1, which only negative curvature leaves standing. */
    for (size_t i = 0; i < steps && cg.residual_square > 1e-4; i++) {
        TW_TRY(tw_krylov_multiply(&cg, solver));
        const double quotient = cg.curvature / cg.of_heading.square;
        largest = fmax(largest, quotient);
        if (fabs(quotient) <= tw_noise(solver, largest))
            break;
        if (quotient < 0) {
            *length = sqrt(cg.of_heading.square);
            return tw_assign(space, solver->direction, TW_TERM(1, cg.heading));
        }
        TW_TRY(tw_krylov_advance(&cg, space, tw_krylov_best_step(&cg), true));
    }
    return TALWEG_OK;
}

static talweg_status escape(bool *moved, talweg_solver *solver)
{
    const tw_point *current = &solver->current, *trial = &solver->trial;
    double length = 0;
    if (tw_solver_option(solver, "escape") != 0)
        TW_TRY(seek_negative_curvature(&length, solver));
    if (length == 0)
        return TALWEG_OK;

    /* Only a fall beyond rounding counts: the curvature may be rounding too. Sides alternate. */
    double step = fmin(length_of(solver, "radius"), length_of(solver, "max_radius")) / length;
    for (int trials = 0; trials < MAX_TRIALS / 2 && !*moved; trials++) {
        TW_TRY(tw_place(solver, solver->direction, step));
        step /= -2;
        TW_TRY(tw_evaluate(&solver->trial, solver, solver->direction));
        *moved = trial->value < solver->course.lowest_value - tw_noise(solver, current->value);
    }
    if (*moved) {
        tw_accept(solver);
        solver->informed = solver->plunged = false;
    }
    return TALWEG_OK;
}

const tw_method tw_newton_cg = {
    .about = {"newton-cg", "Truncated Newton in a trust region; follows negative curvature"},
    .options = {newton_cg_options, tw_scale_options},
    .work_vectors = 3,
    .state_size = sizeof(region),
    .iterate = iterate,
    .escape = escape,
};
