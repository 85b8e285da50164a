/* Classing a point, and checking a gradient. */
#include "solve/host.h"

enum {
    SIZE = 300
};

/* Curvatures that run evenly from `first` to `last`, but for one `odd` one in the middle. */
typedef struct {
    double first, last, odd;
    talweg_point_kind kind;
} spectrum;

static void stretch(const host_problem *problem, const double *vector, double *out)
{
    const spectrum *of = problem->data;
    for (size_t i = 0; i < SIZE; i++)
        out[i] =
            vector[i] *
            (i == SIZE / 2 ? of->odd : of->first + (of->last - of->first) * (double)i / (SIZE - 1));
}

static double quadratic(const host_problem *problem, const double *x, double *gradient)
{
    double value = 0;
    stretch(problem, x, gradient);
    for (size_t i = 0; i < SIZE; i++)
        value += x[i] * gradient[i] / 2;
    return value;
}

static talweg_curvature classify(host_problem *problem, const double *x, const char *spec)
{
    talweg_curvature curvature;
    open_solver(problem, x, "%s", spec);
    OK(talweg_solver_classify(&curvature, problem->solver));
    close_solver(problem, NULL);
    return curvature;
}

START_TEST(a_stationary_point_is_classed_by_its_extreme_eigenvalues)
{
    static const spectrum spectra[] = {
        {1, 9, 5, TALWEG_MINIMUM},    {-9, -1, -5, TALWEG_MAXIMUM},
        {1, 9, -0.05, TALWEG_SADDLE}, {1, 1, -1, TALWEG_SADDLE},
        {2, 2, 2, TALWEG_MINIMUM},    {1, 9, 0, TALWEG_UNDECIDED},
        {0, 0, 0, TALWEG_UNDECIDED},  {1e-20, 9e-20, 5e-20, TALWEG_MINIMUM},
    };
    for (size_t i = 0; i < 4 * COUNT(spectra); i++) {
        const spectrum *of = &spectra[i / 4];
        host_problem problem = {SIZE, quadratic, .product = i & 2 ? stretch : NULL, .data = of};
        const talweg_curvature found = classify(&problem, NULL, i & 1 ? "gd dtype=fp64" : "gd");
        const double tolerance = 2e-3 * fmax(fabs(of->first), fabs(of->last));
        ck_assert_msg(found.kind == of->kind, "case %zu is of kind %d", i, found.kind);
        ck_assert_double_le(fabs(found.smallest - fmin(of->first, of->odd)), tolerance);
        ck_assert_double_le(fabs(found.largest - of->last), tolerance);
    }
}

START_TEST(too_few_steps_never_pass_a_saddle_as_a_minimum)
{
    host_problem problem = {SIZE, quadratic, .data = &(spectrum){0.01, 9, -0.001}};
    ck_assert_int_eq(classify(&problem, NULL, "gd lanczos_steps=8").kind, TALWEG_UNDECIDED);
    ck_assert_int_eq(classify(&problem, NULL, "gd").kind, TALWEG_SADDLE);
}

static double cube(const host_problem *problem, const double *x, double *gradient)
{
    gradient[0] = 3 * x[0] * x[0];
    return x[0] * x[0] * x[0];
}

START_TEST(an_inflection_is_undecided_and_a_slope_is_not_stationary)
{
    host_problem problem = {1, cube};
    ck_assert_int_eq(classify(&problem, NULL, "gd dtype=fp64").kind, TALWEG_UNDECIDED);
    const talweg_curvature found = classify(&problem, &(double){1}, "gd dtype=fp64");
    ck_assert_int_eq(found.kind, TALWEG_NOT_STATIONARY);
    ck_assert_double_eq_tol(found.smallest, 6, 1e-6);
}

START_TEST(unknowns_on_a_bound_are_left_out_of_the_class)
{
    static double lower[SIZE], upper[SIZE];
    for (size_t i = 0; i < SIZE; i++) {
        lower[i] = -1;
        upper[i] = i == SIZE / 2 ? -1 : 1;
    }
    host_problem problem = {SIZE, quadratic, .data = &(spectrum){1, 9, -5}, .lower = lower,
                            .upper = upper};
    talweg_curvature curvature;
    open_solver(&problem, NULL, "lbfgs lower=-1");
    OK(talweg_solver_write(problem.solver, "upper", upper, SIZE));
    OK(talweg_solver_classify(&curvature, problem.solver));
    close_solver(&problem, NULL);
    ck_assert_int_eq(curvature.kind, TALWEG_MINIMUM);
    ck_assert_double_eq_tol(curvature.smallest, 1, 0.01);
}

/* `data` multiplies one element of the gradient. */
static double waves(const host_problem *problem, const double *x, double *gradient)
{
    double value = 0;
    for (size_t i = 0; i < SIZE; i++) {
        value += exp(x[i] / 2) + sin(3 * x[i] + (double)i);
        gradient[i] = exp(x[i] / 2) / 2 + 3 * cos(3 * x[i] + (double)i);
    }
    gradient[44] *= *(const double *)problem->data;
    return value;
}

static talweg_gradient_check check(host_problem *problem, const double *x, const char *spec)
{
    talweg_gradient_check result;
    open_solver(problem, x, "%s", spec);
    OK(talweg_solver_check_gradient(&result, problem->solver));
    close_solver(problem, NULL);
    return result;
}

START_TEST(the_checker_passes_a_right_gradient_and_points_at_a_wrong_element)
{
    static const double zeros[SIZE];
    const char *const specs[] = {"gd", "gd dtype=fp64", "lbfgs lower=0",
                                 "lbfgs lower=0 dtype=fp64"};
    for (size_t i = 0; i < 3 * COUNT(specs); i++) {
        const char *spec = specs[i / 3];
        const double scale = pow(1e12, (double)(i % 3) - 1), truth = scale * (0.5 + 3 * cos(44));
        double factor = 1;
        host_problem problem = {SIZE, waves, .data = &factor, .scale = scale,
                                .lower = strstr(spec, "lower") ? zeros : NULL};
        ck_assert_msg(check(&problem, NULL, spec).verdict == TALWEG_GRADIENT_RIGHT, "case %zu", i);

        factor = problem.fp64 ? 1.001 : 2;
        const talweg_gradient_check found = check(&problem, NULL, spec);
        ck_assert_msg(found.verdict == TALWEG_GRADIENT_WRONG, "case %zu", i);
        ck_assert_uint_eq(found.index, 44);
        ck_assert_double_eq_tol(found.given / truth, factor, 1e-6);
        ck_assert_double_eq_tol(found.expected / truth, 1, (factor - 1) / 10);
    }
}

static double flat_in_fp32(const host_problem *problem, const double *x, double *gradient)
{
    return 1e9 + cube(problem, x, gradient);
}

static double forgetful_cube(const host_problem *problem, const double *x, double *gradient)
{
    return x[0] * x[0] * x[0];
}

START_TEST(the_checker_blames_no_gradient_for_rounding_or_a_stationary_point)
{
    host_problem flat = {1, flat_in_fp32}, inflection = {1, cube}, valley = rosenbrock;
    ck_assert_int_eq(check(&flat, &(double){1}, "gd").verdict, TALWEG_GRADIENT_UNCLEAR);
    ck_assert_int_ne(check(&inflection, NULL, "gd").verdict, TALWEG_GRADIENT_WRONG);
    ck_assert_int_ne(check(&valley, (double[]){1, 1}, "gd").verdict, TALWEG_GRADIENT_WRONG);
    ck_assert_int_eq(check(&valley, rosenbrock_start, "gd").verdict, TALWEG_GRADIENT_RIGHT);
    host_problem unset = {1, forgetful_cube};
    ck_assert_int_eq(check(&unset, &(double){1}, "gd").verdict, TALWEG_GRADIENT_WRONG);
}

void add_tests(Suite *suite)
{
    const TTest *const tests[] = {
        a_stationary_point_is_classed_by_its_extreme_eigenvalues,
        too_few_steps_never_pass_a_saddle_as_a_minimum,
        an_inflection_is_undecided_and_a_slope_is_not_stationary,
        unknowns_on_a_bound_are_left_out_of_the_class,
        the_checker_passes_a_right_gradient_and_points_at_a_wrong_element,
        the_checker_blames_no_gradient_for_rounding_or_a_stationary_point,
    };
    add_all(add_case(suite, "examine", ""), tests, COUNT(tests));
}
