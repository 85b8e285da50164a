/* Compares the caller's gradient with differences of its value, along random directions.
 *
 * The difference between the points on either side of x should equal the gradient's integral
 * between them. What is left over shrinks as the cube of the reach where it comes from curvature,
 * not at all where it comes from rounding, and in proportion where the gradient is wrong. */
#include "solve/point.h"

enum {
    DIRECTIONS = 3
};

typedef struct {
    talweg_solver *solver;
    tw_buffer direction;
    size_t begin, end; /* the unknowns that move */
    double reach;
} probe;

/* Per unit of reach. */
typedef struct {
    double left_over[DIRECTIONS];
    double error, scale; /* the lengths of what is left over, and of the slopes themselves */
    double noise;        /* what rounding alone might leave over */
} comparison;

/* Adds one side's leg by the trapezoid rule, on the move that rounding and bounds really allow. */
static talweg_status add_leg(double *difference, double *integral, const probe *at, double side)
{
    talweg_solver *solver = at->solver;
    tw_point *trial = &solver->trial;
    TW_TRY(tw_place(solver, at->direction, side * at->reach));
    TW_TRY(tw_evaluate(trial, solver, (tw_buffer){0}));
    tw_sums move;
    TW_TRY(tw_combine(&move, &solver->space, trial->x, TW_TERM(1, trial->x),
                      TW_TERM(-1, solver->current.x), TW_TERM(1, trial->gradient)));
    *difference += side * (trial->value - solver->current.value) / at->reach;
    *integral += side * (trial->forecast + move.product) / 2 / at->reach;
    return TALWEG_OK;
}

static talweg_status compare(comparison *out, const probe *at)
{
    const talweg_solver *solver = at->solver;
    *out = (comparison){.noise = tw_noise(solver, solver->current.value) / at->reach};
    for (unsigned i = 0; i < DIRECTIONS; i++) {
        double difference = 0, integral = 0;
        TW_TRY(tw_scatter(&solver->space, at->direction, at->begin, at->end, i + 1));
        TW_TRY(add_leg(&difference, &integral, at, 1));
        TW_TRY(add_leg(&difference, &integral, at, -1));
        out->left_over[i] = difference - integral;
        out->error = hypot(out->error, difference - integral);
        out->scale = hypot(out->scale, fmax(fabs(difference), fabs(integral)));
    }
    return TALWEG_OK;
}

static bool is_proportional(const comparison *far, const comparison *near)
{
    double change = 0;
    for (size_t i = 0; i < DIRECTIONS; i++)
        change = hypot(change, far->left_over[i] - near->left_over[i]);
    return change < near->error / 10 && near->error > near->noise;
}

/* Halves the unknowns, following the larger error, down to one. */
static talweg_status locate(talweg_gradient_check *out, probe at)
{
    while (at.end - at.begin > 1) {
        probe first = at, second = at;
        first.end = second.begin = at.begin + (at.end - at.begin) / 2;
        comparison of_first, of_second;
        TW_TRY(compare(&of_first, &first));
        TW_TRY(compare(&of_second, &second));
        at = of_first.error >= of_second.error ? first : second;
    }
    talweg_solver *solver = at.solver;
    tw_sums element;
    double difference = 0, integral = 0, span = 0;
    TW_TRY(tw_scatter(&solver->space, at.direction, at.begin, at.end, 0));
    TW_TRY(tw_survey(&element, &solver->space, at.direction, TW_TERM(1, solver->current.gradient)));
    for (int side = -1; side <= 1; side += 2) {
        TW_TRY(add_leg(&difference, &integral, &at, side));
        span += solver->trial.distance / at.reach;
    }
    out->index = at.begin;
    out->given = element.product;
    out->expected = element.product + (difference - integral) / span;
    return TALWEG_OK;
}

static talweg_status check(talweg_gradient_check *out, probe at)
{
    const tw_space *space = &at.solver->space;
    const double tolerance = space->fp64 ? 1e-6 : 2e-3, size = fmax(1, at.solver->current.size);
    *out = (talweg_gradient_check){.error = INFINITY, .given = NAN, .expected = NAN};
    comparison far = {.left_over = {NAN}}, near;
    for (at.reach = size / 4; at.reach > 4 * space->epsilon * size; at.reach /= 4, far = near) {
        TW_TRY(compare(&near, &at));
        const double error = near.error / near.scale;
        out->error = fmin(out->error, error);
        if (error <= tolerance && near.noise < near.scale / 10) {
            out->verdict = TALWEG_GRADIENT_RIGHT;
            break;
        }
        if (is_proportional(&far, &near)) {
            out->verdict = TALWEG_GRADIENT_WRONG;
            out->error = error;
            return locate(out, at);
        }
    }
    return TALWEG_OK;
}

talweg_status talweg_solver_check_gradient(talweg_gradient_check *out, talweg_solver *solver)
{
    TW_REQUIRE(out);
    TW_REQUIRE(solver);
    TW_TRY(tw_check_smooth(solver));
    if (solver->method->is_linear)
        return TW_FAIL(TALWEG_INVALID, "linear-cg has no gradient callback to check");
    TW_TRY(tw_solver_begin(solver));
    const talweg_report report = solver->report;
    probe at = {.solver = solver, .end = solver->space.size};
    TW_TRY(tw_vector_create(&at.direction, &solver->space));
    const talweg_status status = check(out, at);
    solver->report = report;
    tw_buffer_release(solver->space.device, &at.direction);
    return status;
}
