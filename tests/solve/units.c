/* The scale of the unknowns, and a stopping test that no unit changes. */
#include "solve/host.h"

typedef struct {
    talweg_report report;
    double x[2]; /* in the units */
} ending;

static ending solve_in_units(const char *method, const double units[2], double scale,
                             const double start[2], bool tells_units)
{
    host_problem problem = {2, rosenbrock_in_units, .data = units, .scale = scale};
    ending end;
    open_solver(&problem, (double[]){start[0] * units[0], start[1] * units[1]},
                "%s max_iterations=100", method);
    if (tells_units)
        OK(talweg_solver_write(problem.solver, "scale", units, 2));
    end.report = run_solver(&problem);
    close_solver(&problem, end.x);
    for (int i = 0; i < 2; i++)
        end.x[i] /= units[i];
    return end;
}

/* Powers of two scale without rounding, so the two solves must be the same to the bit. */
static void compare(const char *method, ending a, ending b)
{
    ck_assert_int_eq(a.report.outcome, b.report.outcome);
    ck_assert_uint_eq(a.report.evaluations, b.report.evaluations);
    ck_assert_mem_eq(a.x, b.x, sizeof a.x);
    if (strncmp(method, "gd", 2) == 0) /* it needs thousands of iterations */
        return;
    ck_assert_int_eq(a.report.outcome, TALWEG_CONVERGED);
    ck_assert_double_eq_tol(a.x[0], 1, 1e-4);
}

TEST_EVERY_METHOD(no_unit_of_the_function_or_of_an_unknown_changes_the_solve)
{
    compare(method, solve_in_units(method, (double[]){0x1p20, 0x1p-20}, 1, rosenbrock_start, false),
            solve_in_units(method, (double[]){0x1p-12, 0x1p9}, 0x1p-30, rosenbrock_start, false));
}

TEST_EVERY_METHOD(a_callers_scale_does_the_same_for_a_start_at_zero)
{
    const double zeros[2] = {0};
    compare(method, solve_in_units(method, (double[]){1, 1}, 1, zeros, true),
            solve_in_units(method, (double[]){0x1p-20, 0x1p20}, 0x1p20, zeros, true));
}

static double sphere(const host_problem *problem, const double *x, double *gradient)
{
    double value = 0;
    for (size_t i = 0; i < problem->size; i++) {
        gradient[i] = 2 * (x[i] - 1);
        value += (x[i] - 1) * (x[i] - 1);
    }
    return value;
}

START_TEST(a_start_that_is_small_by_chance_is_no_scale)
{
    host_problem problem = {4, sphere};
    double scale[4];
    open_solver(&problem, (double[]){5, 1e-9, -1e-3, 0}, "lbfgs dtype=fp64");
    const talweg_report report = run_solver(&problem);
    OK(talweg_solver_read(problem.solver, "scale", scale, 4));
    close_solver(&problem, NULL);
    ck_assert(report.outcome == TALWEG_CONVERGED && report.evaluations < 12);
    ck_assert(scale[0] == scale[1] && scale[1] == scale[2] && scale[2] == scale[3]);
}

START_TEST(pairs_are_in_the_callers_units_whatever_the_scale)
{
    const double units[] = {3e5, 7e-4};
    host_problem problem = {2, rosenbrock_in_units, .data = units};
    double x[3][2] = {{-1.2 * units[0], units[1]}}, steps[2][2], changes[2][2], direction[2];
    open_solver(&problem, x[0], "lbfgs dtype=fp64");
    for (int i = 1; i < 3; i++) {
        OK(talweg_solver_iterate(NULL, problem.solver));
        OK(talweg_solver_read(problem.solver, "x", x[i], 2));
    }
    OK(talweg_solver_read_pair(problem.solver, 0, steps[0], changes[0], 4));
    OK(talweg_solver_direction(problem.solver, changes[1], direction, 2));
    REFUSED(talweg_solver_read_pair(problem.solver, 1, steps[0], changes[0], 4), TALWEG_INVALID,
            "none at index 2");
    close_solver(&problem, NULL);
    for (int i = 0; i < 2; i++) {
        ck_assert_double_eq_tol(steps[0][i], x[1][i] - x[0][i], 1e-14 * units[i]);
        ck_assert_double_eq_tol(steps[1][i], x[2][i] - x[1][i], 1e-14 * units[i]);
        ck_assert_double_eq_tol(direction[i], -steps[1][i], 1e-12 * units[i]);
    }
}

START_TEST(a_scale_or_a_penalty_out_of_range_is_refused)
{
    host_problem problem = rosenbrock;
    talweg_curvature curvature;
    open_solver(&problem, NULL, "lbfgs l1=1");
    talweg_solver *solver = problem.solver;
    REFUSED(talweg_solver_write(solver, "scale", (double[]){1, 0}, 2), TALWEG_INVALID, "element 1");
    REFUSED(talweg_solver_write(solver, "l1", (double[]){-1, 0}, 2), TALWEG_INVALID, "element 0");
    REFUSED(talweg_solver_set(solver, "scale", 2), TALWEG_INVALID, "give it in the spec");
    REFUSED(talweg_solver_classify(&curvature, solver), TALWEG_INVALID, "without l1");

    talweg_view zeros;
    OK(talweg_solver_get_view(&zeros, solver, "x"));
    OK(talweg_solver_copy(solver, "scale", zeros));
    REFUSED(talweg_solver_run(NULL, solver), TALWEG_INVALID,
            "\"scale\" must be finite and above 0");
    close_solver(&problem, NULL);
}

void add_tests(Suite *suite)
{
    const TTest *const tests[] = {
        no_unit_of_the_function_or_of_an_unknown_changes_the_solve,
        a_callers_scale_does_the_same_for_a_start_at_zero,
        a_start_that_is_small_by_chance_is_no_scale,
        pairs_are_in_the_callers_units_whatever_the_scale,
        a_scale_or_a_penalty_out_of_range_is_refused,
    };
    add_all(add_case(suite, "units", ""), tests, COUNT(tests));
}
