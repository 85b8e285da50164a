/* Classes a stationary point by the Hessian's extreme eigenvalues, which Lanczos's method finds
 * as those of a small tridiagonal matrix. */
#include <stdlib.h>

#include "solve/point.h"

enum {
    /* An eigenvalue that the start barely touches needs some steps to show. */
    MIN_STEPS = 10,
    VECTORS = 3
};

typedef struct {
    double diagonal, beside; /* `beside` couples this row to the next */
} band_row;

typedef struct {
    double value;
    double residual; /* an eigenvalue of the Hessian lies this near */
} estimate;

typedef struct {
    talweg_solver *solver;
    tw_buffer vectors[VECTORS];
    band_row *band;
    size_t steps;
    double unit;  /* the Hessian is divided by it */
    double error; /* of a product with a unit vector */
    estimate smallest, largest;
} lanczos;

/* Whether side (T - shift I) is positive definite. */
static bool is_definite(const lanczos *run, double side, double shift)
{
    double pivot = 1, beside = 0;
    for (size_t i = 0; i < run->steps && pivot > 0; i++) {
        pivot = side * (run->band[i].diagonal - shift) - beside * beside / pivot;
        beside = run->band[i].beside;
    }
    return pivot > 0;
}

/* The last element of T's unit eigenvector. The recurrence is stable from that end. */
static double last_element(const lanczos *run, double eigenvalue)
{
    double element = 1, below = 0, square = 1;
    for (size_t i = run->steps - 1; i > 0 && square < 1e100; i--) {
        const band_row *row = &run->band[i];
        const double above =
            ((eigenvalue - row->diagonal) * element - row->beside * below) / row[-1].beside;
        below = element;
        element = above;
        square += above * above;
    }
    return 1 / sqrt(square);
}

/* The smallest eigenvalue for side 1, and the largest for -1. */
static estimate extreme(const lanczos *run, double side)
{
    double reach = 0;
    for (size_t i = 0; i < run->steps; i++)
        reach = fmax(reach, fabs(run->band[i].diagonal) + 2 * run->band[i].beside);
    double outside = -2 * side * reach, inside = 2 * side * reach;
    for (int i = 0; i < 60; i++) {
        const double middle = (outside + inside) / 2;
        *(is_definite(run, side, middle) ? &outside : &inside) = middle;
    }
    return (estimate){inside, run->band[run->steps - 1].beside * last_element(run, inside)};
}

/* Eigenvalues within this of 0 have no known sign. */
static double margin_of(const lanczos *run)
{
    const double largest = fmax(fabs(run->smallest.value), fabs(run->largest.value));
    return 4 * run->error + tw_noise(run->solver, largest);
}

/* How far a product by differences moves the unknowns. The eigenvalues are in the caller's units.
 */
static double reach_of(const talweg_solver *solver)
{
    return sqrt(solver->space.epsilon) * fmax(1, solver->current.size);
}

/* Leaves out the unknowns that a bound holds, or that a difference would carry past one. */
static talweg_status keep_inside(talweg_solver *solver, tw_buffer vector)
{
    const tw_space *space = &solver->space;
    const bool exact = solver->callbacks[TALWEG_PRODUCT].function;
    return TW_LAUNCH(space, TW_KEEP_INSIDE, space->bounded ? space->tiles : 0, TW_TILES(space),
                     TW_BUFFER(vector), TW_BUFFER(solver->current.x),
                     TW_REAL(space, exact ? 0 : 4 * reach_of(solver)), TW_TRAITS(space));
}

static talweg_status multiply(tw_sums *sums, lanczos *run, tw_buffer out, tw_buffer vector,
                              double peak)
{
    TW_TRY(tw_multiply(sums, run->solver, out, vector, reach_of(run->solver) / peak));
    return keep_inside(run->solver, out);
}

/* Finds the Hessian's scale, and the error of differences by taking them twice as far too. */
static talweg_status calibrate(lanczos *run, tw_sums of_start)
{
    const tw_space *space = &run->solver->space;
    const tw_buffer start = run->vectors[0], near = run->vectors[1], far = run->vectors[2];
    tw_sums sums;
    TW_TRY(multiply(&sums, run, near, start, of_start.peak));
    run->unit = tw_unit_of(sums.peak);
    if (run->solver->callbacks[TALWEG_PRODUCT].function)
        return TALWEG_OK;
    TW_TRY(multiply(&sums, run, far, start, of_start.peak / 2));
    TW_TRY(tw_combine(&sums, space, far, TW_TERM(1 / run->unit, far), TW_TERM(-1 / run->unit, near),
                      TW_NO_TERM));
    run->error = sqrt(sums.square / of_start.square);
    return TALWEG_OK;
}

static bool is_settled(const lanczos *run)
{
    const double margin = margin_of(run);
    const bool exhausted = run->band[run->steps - 1].beside <= margin / 16;
    return exhausted || (run->steps >= MIN_STEPS &&
                         run->smallest.residual <= 1e-3 * fabs(run->smallest.value) + margin &&
                         run->largest.residual <= 1e-3 * fabs(run->largest.value) + margin);
}

static talweg_status find_extremes(lanczos *run, size_t max_steps)
{
    const tw_space *space = &run->solver->space;
    tw_buffer v = run->vectors[0], before = run->vectors[1], next = run->vectors[2];
    tw_sums sums;
    TW_TRY(tw_scatter(space, v, 0, space->size, 1));
    TW_TRY(keep_inside(run->solver, v));
    TW_TRY(tw_survey(&sums, space, v, TW_NO_TERM));
    if (sums.square == 0)
        return TALWEG_OK;
    TW_TRY(calibrate(run, sums));

    double beside = 0;
    do {
        const double per_length = 1 / sqrt(sums.square);
        TW_TRY(tw_assign(space, v, TW_TERM(per_length, v)));
        TW_TRY(multiply(&sums, run, next, v, sums.peak * per_length));
        TW_TRY(tw_combine(&sums, space, next, TW_TERM(1 / run->unit, next),
                          TW_TERM(-beside, before), TW_TERM(1, v)));
        const double diagonal = sums.product;
        TW_TRY(
            tw_combine(&sums, space, before, TW_TERM(1, next), TW_TERM(-diagonal, v), TW_NO_TERM));
        beside = sqrt(sums.square);
        const tw_buffer last = v;
        v = before;
        before = last;

        run->band[run->steps++] = (band_row){diagonal, beside};
        run->smallest = extreme(run, 1);
        run->largest = extreme(run, -1);
    } while (run->steps < max_steps && !is_settled(run));
    return TALWEG_OK;
}

static bool is_stationary(const lanczos *run)
{
    const talweg_solver *solver = run->solver;
    const talweg_outcome outcome = solver->report.outcome;
    if (solver->current.norm <= tw_solver_tolerance(solver) ||
        (outcome == TALWEG_PRECISION_LIMIT && !solver->suspect))
        return true;
    /* Without a tolerance, the gradient must be one that a slight move could cause. */
    const double curvature = fmax(fabs(run->smallest.value), fabs(run->largest.value)) * run->unit;
    return tw_has_automatic_gtol(solver) &&
           (outcome == TALWEG_CONVERGED ||
            solver->current.norm <= 1e-6 * solver->current.size * curvature);
}

static talweg_point_kind kind_of(const lanczos *run)
{
    const talweg_solver *solver = run->solver;
    if (!is_stationary(run))
        return TALWEG_NOT_STATIONARY;
    if (run->steps == 0) /* the bounds hold every unknown */
        return solver->current.norm == 0 ? TALWEG_MINIMUM : TALWEG_UNDECIDED;

    /* The estimates lie inside the spectrum, so they prove a saddle before they settle. */
    const double margin = margin_of(run);
    if (run->smallest.value < -margin && run->largest.value > margin)
        return TALWEG_SADDLE;
    if (run->smallest.value - run->smallest.residual > margin)
        return TALWEG_MINIMUM;
    if (run->largest.value + run->largest.residual < -margin)
        return TALWEG_MAXIMUM;
    return TALWEG_UNDECIDED;
}

static talweg_status classify(talweg_curvature *out, lanczos *run)
{
    const size_t max_steps = (size_t)tw_solver_option(run->solver, "lanczos_steps");
    run->band = calloc(max_steps, sizeof *run->band);
    if (!run->band)
        return TW_OUT_OF_MEMORY();
    for (size_t i = 0; i < VECTORS; i++)
        TW_TRY(tw_vector_create(&run->vectors[i], &run->solver->space));
    TW_TRY(find_extremes(run, max_steps));
    *out = (talweg_curvature){kind_of(run), run->smallest.value * run->unit,
                              run->largest.value * run->unit};
    return TALWEG_OK;
}

talweg_status talweg_solver_classify(talweg_curvature *out, talweg_solver *solver)
{
    TW_REQUIRE(out);
    TW_REQUIRE(solver);
    TW_TRY(tw_check_smooth(solver));
    if (tw_is_least_squares(solver))
        return TW_FAIL(TALWEG_INVALID, "lm has no Hessian to class a point by; use another method");
    TW_TRY(tw_solver_begin(solver));
    const talweg_report report = solver->report;
    lanczos run = {.solver = solver, .unit = NAN};
    const talweg_status status = classify(out, &run);
    solver->report = report;
    for (size_t i = 0; i < VECTORS; i++)
        tw_buffer_release(solver->space.device, &run.vectors[i]);
    free(run.band);
    return status;
}
