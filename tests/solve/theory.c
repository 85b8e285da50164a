/* What the theory of each method promises. */
#include "solve/host.h"

enum {
    MAX_SIZE = 75 /* three blocks of the Cholesky factor, the last one short */
};

/* A full symmetric matrix whose eigenvalues lie in [1, 6], less `data`. */
static void full_matrix(const host_problem *problem, const double *x, double *out)
{
    const int n = (int)problem->size;
    const double lowered = problem->data ? *(const double *)problem->data : 0;
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            out[i * n + j] =
                1 / (1.0 + (i - j) * (i - j)) + (i == j ? 1 + 1.8 * i / n - lowered : 0);
}

static double centre(size_t i)
{
    return sin((double)i + 1);
}

static double quadratic(const host_problem *problem, const double *x, double *gradient)
{
    static double matrix[MAX_SIZE * MAX_SIZE];
    const size_t n = problem->size;
    double value = 0;
    full_matrix(problem, x, matrix);
    for (size_t i = 0; i < n; i++) {
        gradient[i] = 0;
        for (size_t j = 0; j < n; j++)
            gradient[i] += matrix[i * n + j] * (x[j] - centre(j));
        value += gradient[i] * (x[i] - centre(i)) / 2;
    }
    return value;
}

static void close_at_centre(host_problem *problem, double tolerance)
{
    double x[MAX_SIZE];
    close_solver(problem, x);
    for (size_t i = 0; i < problem->size; i++)
        ck_assert_double_eq_tol(x[i], centre(i), tolerance);
}

START_TEST(newton_solves_a_quadratic_in_one_step)
{
    const size_t sizes[] = {1, 32, 33, MAX_SIZE};
    for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
        host_problem problem = {sizes[i / 2], quadratic, full_matrix};
        open_solver(&problem, NULL, "newton gtol=1e-5 dtype=%s", dtypes[i % 2]);
        const talweg_report report = run_solver(&problem);
        ck_assert_int_eq(report.outcome, TALWEG_CONVERGED);
        ck_assert(report.iterations == 1 && report.evaluations == 2 && report.hessians == 1);
        close_at_centre(&problem, problem.fp64 ? 1e-14 : 2e-6);
    }
}

START_TEST(newton_builds_its_hessian_from_products_or_else_gradients)
{
    for (unsigned exact = 0; exact < 2; exact++) {
        host_problem problem = {20, quadratic, exact ? full_matrix : NULL};
        open_solver(&problem, NULL, "newton gtol=1e-5 dtype=fp64");
        OK(talweg_solver_set_callback(problem.solver, TALWEG_HESSIAN, NULL, NULL));
        const talweg_report report = run_solver(&problem);
        ck_assert_uint_eq(report.iterations, 1);
        ck_assert_uint_eq(report.products, exact ? 20 : 0);
        ck_assert_uint_eq(report.evaluations, exact ? 2 : 22);
        close_at_centre(&problem, exact ? 1e-14 : 1e-6);
    }
}

START_TEST(newton_goes_downhill_where_the_hessian_is_indefinite)
{
    host_problem problem = {MAX_SIZE, quadratic, full_matrix, .data = &(double){1.5}};
    open_solver(&problem, NULL, "newton dtype=fp64");
    ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_UNBOUNDED);
    close_solver(&problem, NULL);
}

START_TEST(newton_converges_quadratically_on_rosenbrock)
{
    host_problem problem = rosenbrock;
    talweg_report report = {0};
    double x[2], error = INFINITY;
    int squarings = 0;
    open_solver(&problem, rosenbrock_start, "newton dtype=fp64 gtol=1e-12");
    while (report.outcome == TALWEG_RUNNING) {
        OK(talweg_solver_iterate(&report, problem.solver));
        OK(talweg_solver_read(problem.solver, "x", x, 2));
        const double next = hypot(x[0] - 1, x[1] - 1);
        if (error < 0.02) {
            ck_assert_double_le(next, 180 * error * error + 1e-15);
            squarings++;
        }
        error = next;
    }
    close_solver(&problem, NULL);
    ck_assert_int_eq(report.outcome, TALWEG_CONVERGED);
    ck_assert_double_le(error, 1e-13);
    ck_assert(squarings >= 2 && squarings <= 5);
}

START_TEST(conjugate_gradients_end_a_quadratic_within_n_steps)
{
    const char *const formulas[] = {"polak-ribiere", "fletcher-reeves", "hager-zhang"};
    for (size_t i = 0; i < COUNT(formulas); i++) {
        host_problem problem = {6, quadratic};
        open_solver(&problem, NULL, "cg formula=%s dtype=fp64 gtol=1e-10 c1=1e-9 c2=1e-8",
                    formulas[i]);
        const talweg_report report = run_solver(&problem);
        ck_assert_int_eq(report.outcome, TALWEG_CONVERGED);
        ck_assert_uint_le(report.iterations, 6);
        close_at_centre(&problem, 1e-10);
    }
    host_problem problem = {MAX_SIZE, quadratic};
    open_solver(&problem, NULL, "cg dtype=fp64 gtol=1e-10");
    ck_assert_uint_le(run_solver(&problem).iterations, MAX_SIZE);
    close_at_centre(&problem, 1e-9);
}

/* The right-hand side whose solution is the centre. */
static void open_system(host_problem *problem, const char *options)
{
    double zeros[MAX_SIZE] = {0}, rhs[MAX_SIZE];
    quadratic(problem, zeros, rhs);
    for (size_t i = 0; i < problem->size; i++)
        rhs[i] *= problem->scale != 0 ? -problem->scale : -1;
    open_solver(problem, NULL, "linear-cg %s", options);
    OK(talweg_solver_write(problem->solver, "rhs", rhs, problem->size));
}

START_TEST(linear_cg_solves_a_system_within_n_steps)
{
    host_problem problem = {6, .hessian = full_matrix};
    double zeros[6] = {0}, gradient[6];
    open_system(&problem, "dtype=fp64 rtol=1e-13");
    const talweg_report report = run_solver(&problem);
    ck_assert_int_eq(report.outcome, TALWEG_CONVERGED);
    ck_assert_uint_eq(report.iterations, 6);
    ck_assert_double_eq_tol(report.value, -quadratic(&problem, zeros, gradient), 1e-13);
    close_at_centre(&problem, 1e-13);

    for (int exponent = -25; exponent <= 25; exponent += 25) {
        problem = (host_problem){MAX_SIZE, .hessian = full_matrix, .scale = pow(10, exponent)};
        open_system(&problem, "");
        ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_CONVERGED);
        close_at_centre(&problem, 1e-4);
    }
}

START_TEST(linear_cg_judges_by_the_true_residual)
{
    host_problem problem = {MAX_SIZE, .hessian = full_matrix};
    open_system(&problem, "rtol=1e-12");
    const talweg_report report = run_solver(&problem);
    ck_assert_int_eq(report.outcome, TALWEG_PRECISION_LIMIT);
    ck_assert(report.gradient_norm > 1e-9 && report.iterations < 200);
    close_at_centre(&problem, 1e-6);
}

START_TEST(linear_cg_finds_an_indefinite_matrix_unbounded)
{
    host_problem problem = {20, .hessian = full_matrix, .data = &(double){3}};
    open_system(&problem, "");
    ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_UNBOUNDED);
    close_solver(&problem, NULL);
}

/* A saddle at 0, between minima at (0, 1) and (0, -1). */
static double double_well(const host_problem *problem, const double *x, double *gradient)
{
    gradient[0] = 2 * x[0];
    gradient[1] = 4 * x[1] * (x[1] * x[1] - 1);
    return x[0] * x[0] + (x[1] * x[1] - 1) * (x[1] * x[1] - 1);
}

static void end_from_the_ridge(double start, const char *spec, talweg_point_kind kind, double y)
{
    host_problem problem = {2, double_well};
    double x[] = {start, 0};
    talweg_curvature curvature;
    open_solver(&problem, x, "%s", spec);
    ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_CONVERGED);
    OK(talweg_solver_classify(&curvature, problem.solver));
    close_solver(&problem, x);
    ck_assert_int_eq(curvature.kind, kind);
    ck_assert_double_eq_tol(x[0], 0, 1e-5);
    ck_assert_double_eq_tol(fabs(x[1]), y, 1e-5);
}

START_TEST(a_saddle_is_left_by_default_and_by_newton_cg_at_any_tolerance)
{
    end_from_the_ridge(1, "newton dtype=fp64 gtol=1e-5", TALWEG_SADDLE, 0);
    end_from_the_ridge(1, "newton dtype=fp64", TALWEG_MINIMUM, 1);
    end_from_the_ridge(1, "lbfgs dtype=fp64", TALWEG_MINIMUM, 1);
    end_from_the_ridge(1, "newton-cg dtype=fp64 gtol=1e-5 escape=false", TALWEG_SADDLE, 0);
    end_from_the_ridge(1, "newton-cg dtype=fp64 gtol=1e-5", TALWEG_MINIMUM, 1);
    end_from_the_ridge(1, "newton-cg", TALWEG_MINIMUM, 1);
    end_from_the_ridge(0, "newton-cg", TALWEG_MINIMUM, 1);
}

static void broken_hessian(const host_problem *problem, const double *x, double *out)
{
    out[1] = NAN;
}

START_TEST(a_hessian_that_is_not_finite_is_an_error)
{
    for (int dense = 0; dense < 2; dense++) {
        host_problem problem = {2, rosenbrock.function, broken_hessian};
        open_solver(&problem, NULL, "%s", dense ? "newton" : "newton-cg");
        REFUSED(talweg_solver_run(NULL, problem.solver), TALWEG_NONFINITE, "Hessian is not finite");
        problem.hessian = rosenbrock.hessian;
        ck_assert_double_lt(run_solver(&problem).value, 1e-10);
        close_solver(&problem, NULL);
    }
}

void add_tests(Suite *suite)
{
    const TTest *const tests[] = {
        newton_solves_a_quadratic_in_one_step,
        newton_builds_its_hessian_from_products_or_else_gradients,
        newton_goes_downhill_where_the_hessian_is_indefinite,
        newton_converges_quadratically_on_rosenbrock,
        conjugate_gradients_end_a_quadratic_within_n_steps,
        linear_cg_solves_a_system_within_n_steps,
        linear_cg_judges_by_the_true_residual,
        linear_cg_finds_an_indefinite_matrix_unbounded,
        a_saddle_is_left_by_default_and_by_newton_cg_at_any_tolerance,
        a_hessian_that_is_not_finite_is_an_error,
    };
    add_all(add_case(suite, "theory", ""), tests, COUNT(tests));
}
