/* Levenberg-Marquardt, in both launch profiles. */
#include <stdio.h>

#include "solve/host.h"

enum {
    MAX_UNKNOWNS = 37
};

typedef enum {
    DENSE,
    PRODUCTS,
    FORWARD,
    CENTRAL
} derivatives;

/* The residuals are A (x - centre) + a disturbance, in fp32. */
typedef struct {
    size_t m, n;
    double (*element)(size_t row, size_t column);
    double (*disturbance)(size_t row);
    double lower; /* no evaluation may be below it */
} linear_fit;

static double centre(size_t i)
{
    return sin((double)i + 1);
}

static talweg_reply residuals(talweg_call *call, void *user)
{
    const linear_fit *fit = user;
    const float *x = call->host_x;
    for (size_t i = 0; i < fit->m; i++) {
        double sum = fit->disturbance ? fit->disturbance(i) : 0;
        for (size_t j = 0; j < fit->n; j++) {
            if (x[j] < fit->lower)
                return TALWEG_FAIL;
            sum += fit->element(i, j) * (x[j] - centre(j));
        }
        ((float *)call->host_out)[i] = (float)sum;
    }
    return TALWEG_CONTINUE;
}

static talweg_reply jacobian(talweg_call *call, void *user)
{
    const linear_fit *fit = user;
    for (size_t i = 0; i < fit->m * fit->n; i++)
        ((float *)call->host_out)[i] = (float)fit->element(i / fit->n, i % fit->n);
    return TALWEG_CONTINUE;
}

static talweg_reply multiply(talweg_call *call, const linear_fit *fit, bool transposed)
{
    const float *vector = call->host_vector;
    for (size_t i = 0; i < (transposed ? fit->n : fit->m); i++) {
        double sum = 0;
        for (size_t j = 0; j < (transposed ? fit->m : fit->n); j++)
            sum += (transposed ? fit->element(j, i) : fit->element(i, j)) * vector[j];
        ((float *)call->host_out)[i] = (float)sum;
    }
    return TALWEG_CONTINUE;
}

static talweg_reply product(talweg_call *call, void *user)
{
    return multiply(call, user, false);
}

static talweg_reply transposed_product(talweg_call *call, void *user)
{
    return multiply(call, user, true);
}

static talweg_solver *solve(double *x, linear_fit *fit, derivatives kind, const char *options)
{
    const char *const words[] = {"", "jacobian=products", "", "differences=central"};
    char spec[128];
    snprintf(spec, sizeof spec, "lm residuals=%zu lower=%g %s %s", fit->m, fit->lower, words[kind],
             options);
    talweg_solver *solver;
    talweg_report report;
    OK(talweg_solver_create(&solver, test_device(), spec, fit->n));
    OK(talweg_solver_set_host_callback(solver, TALWEG_RESIDUALS, residuals, fit));
    OK(talweg_solver_set_host_callback(solver, TALWEG_JACOBIAN, kind == DENSE ? jacobian : NULL,
                                       fit));
    OK(talweg_solver_set_host_callback(solver, TALWEG_JACOBIAN_PRODUCT, product, fit));
    OK(talweg_solver_set_host_callback(solver, TALWEG_TRANSPOSED_PRODUCT, transposed_product, fit));
    OK(talweg_solver_run(&report, solver));
    ck_assert_int_eq(report.outcome, TALWEG_CONVERGED);
    OK(talweg_solver_read(solver, "x", x, fit->n));
    return solver;
}

static double waves(size_t row, size_t column)
{
    return cos(0.7 * (double)(row * (column + 1)) + (double)column) + (row == column);
}

static void find_centre(size_t m, size_t n, derivatives kind)
{
    linear_fit fit = {m, n, waves, .lower = -INFINITY};
    double x[MAX_UNKNOWNS];
    talweg_solver_destroy(solve(x, &fit, kind, ""));
    for (size_t i = 0; i < n; i++)
        ck_assert_double_eq_tol(x[i], centre(i), 1e-5);
}

START_TEST(each_kind_of_derivative_solves_a_linear_fit)
{
    for (int kind = DENSE; kind <= CENTRAL; kind++)
        find_centre(9, 2, kind);
}

START_TEST(so_does_a_dense_jacobian_around_the_sizes_of_its_pieces)
{
    const size_t shapes[][2] = {{1, 1},    {128, 4}, {129, 16}, {300, 17}, {500, MAX_UNKNOWNS},
                                {70000, 3}};
    for (size_t i = 0; i < COUNT(shapes); i++)
        find_centre(shapes[i][0], shapes[i][1], DENSE);
    find_centre(4099, 5, FORWARD);
    find_centre(4099, 5, PRODUCTS);
}

/* The columns of a straight line, at 0, 1, 2 and so on. */
static double line(size_t row, size_t column)
{
    return column ? (double)row : 1;
}

/* Over 5 rows it is orthogonal to those, and its squares add up to 14. */
static double parabola(size_t row)
{
    return ((double)row - 2) * ((double)row - 2) - 2;
}

START_TEST(a_straight_line_has_the_textbooks_covariance)
{
    linear_fit fit = {5, 2, line, parabola, -INFINITY};
    double x[2], covariance[4], left[5], matrix[10];
    talweg_solver *solver = solve(x, &fit, DENSE, "");
    OK(talweg_solver_read_covariance(solver, covariance, 4));
    OK(talweg_solver_read(solver, "residuals", left, 5));
    OK(talweg_solver_read(solver, "jacobian", matrix, 10));
    REFUSED(talweg_solver_read(solver, "residuals", left, 2), TALWEG_INVALID, "has 5 elements");
    REFUSED(talweg_solver_set(solver, "loss", 1), TALWEG_INVALID, "give it in the spec");
    talweg_gradient_check check;
    OK(talweg_solver_write(solver, "x", (double[]){3, -2}, 2));
    OK(talweg_solver_check_gradient(&check, solver));
    ck_assert_int_eq(check.verdict, TALWEG_GRADIENT_RIGHT);
    talweg_solver_destroy(solver);

    const double inverse[] = {0.6, -0.2, -0.2, 0.1}; /* of {5, 10, 10, 30} */
    for (size_t i = 0; i < 4; i++)
        ck_assert_double_eq_tol(covariance[i], 14.0 / 3 * inverse[i], 1e-5);
    for (size_t i = 0; i < 5; i++) {
        ck_assert_double_eq_tol(left[i], parabola(i), 1e-5);
        ck_assert_double_eq(matrix[2 * i + 1], (double)i);
    }
}

/* The centre is (0.84, 0.91). With the intercept held at 0.875, the slope falls by a third of the
 * gap.
 */
START_TEST(a_bound_holds_one_unknown_and_no_evaluation_passes_it)
{
    for (int kind = DENSE; kind <= CENTRAL; kind++) {
        linear_fit fit = {5, 2, line, .lower = 0.875};
        double x[2];
        talweg_solver_destroy(solve(x, &fit, kind, ""));
        ck_assert_double_eq(x[0], 0.875);
        ck_assert_double_eq_tol(x[1], centre(1) - (0.875 - centre(0)) / 3, 1e-4);
    }
}

static double one_outlier(size_t row)
{
    return row == 2 ? -100 : 0;
}

/* Four residuals of 1/8 balance the outlier, whose pull the loss limits to its scale. */
START_TEST(hubers_loss_limits_the_pull_of_an_outlier)
{
    for (int kind = DENSE; kind <= PRODUCTS; kind++) {
        linear_fit fit = {5, 1, line, one_outlier, -INFINITY};
        double x;
        talweg_solver_destroy(solve(&x, &fit, kind, "loss=huber loss_scale=0.5"));
        ck_assert_double_eq_tol(x, centre(0) + 0.125, 2e-3);
    }
}

void add_tests(Suite *suite)
{
    const TTest *const small[] = {
        each_kind_of_derivative_solves_a_linear_fit,
        a_straight_line_has_the_textbooks_covariance,
        hubers_loss_limits_the_pull_of_an_outlier,
        a_bound_holds_one_unknown_and_no_evaluation_passes_it,
    };
    add_all(add_case(suite, "small", "small"), small, COUNT(small));
    tcase_add_test(add_case(suite, "sizes", ""),
                   so_does_a_dense_jacobian_around_the_sizes_of_its_pieces);
}
