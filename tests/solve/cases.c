/* What every method must get right, and how each solve ends. */
#include "solve/host.h"

static double log_barrier(const host_problem *problem, const double *x, double *gradient)
{
    gradient[0] = x[0] > 0 ? 10 - 1 / x[0] : NAN;
    return 10 * x[0] - log(x[0]);
}

/* A bowl around (1, 2, 3), raised by `data`. */
static double bowl(const host_problem *problem, const double *x, double *gradient)
{
    double value = problem->data ? *(const double *)problem->data : 0;
    for (size_t i = 0; i < problem->size; i++) {
        const double centre = (double)i + 1;
        value += centre * (x[i] - centre) * (x[i] - centre);
        gradient[i] = 2 * centre * (x[i] - centre);
    }
    return value;
}

static double misleading_bowl(const host_problem *problem, const double *x, double *gradient)
{
    const double value = bowl(problem, x, gradient);
    for (size_t i = 0; i < problem->size; i++)
        gradient[i] = -gradient[i];
    return value;
}

static double slope(const host_problem *problem, const double *x, double *gradient)
{
    gradient[0] = 1;
    return x[0];
}

static double cliff(const host_problem *problem, const double *x, double *gradient)
{
    gradient[0] = -exp(x[0]);
    return x[0] > 5 ? -INFINITY : -exp(x[0]);
}

TEST_EVERY_METHOD(a_start_at_the_minimum_is_converged_and_unchanged)
{
    host_problem problem = {3, bowl};
    double x[] = {1, 2, 3};
    open_solver(&problem, x, "%s", method);
    const talweg_report report = run_solver(&problem);
    close_solver(&problem, x);
    ck_assert_int_eq(report.outcome, TALWEG_CONVERGED);
    ck_assert_uint_eq(report.iterations, 0);
    ck_assert(x[0] == 1 && x[1] == 2 && x[2] == 3);
}

static double bowl_at_a_third(const host_problem *problem, const double *x, double *gradient)
{
    const double gap = (x[0] - 1.0 / 3) - 0x1p-54 / 3;
    gradient[0] = 2 * gap;
    return gap * gap;
}

TEST_EVERY_METHOD(a_start_within_rounding_of_the_minimum_is_converged_and_unchanged)
{
    host_problem problem = {1, bowl_at_a_third};
    double x = 1.0 / 3;
    open_solver(&problem, &x, "%s", method);
    ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_CONVERGED);
    close_solver(&problem, &x);
    ck_assert_double_eq(x, problem.fp64 ? 1.0 / 3 : (float)(1.0 / 3));
}

TEST_EVERY_METHOD(steps_back_from_nan_and_finds_one_minimum_at_any_scale)
{
    const double scales[] = {1, 1e-12, 1e12, 1e-25, 1e25};
    for (size_t i = 0; i < COUNT(scales); i++) {
        host_problem problem = {1, log_barrier, .scale = scales[i]};
        double x = 0.5;
        open_solver(&problem, &x, "%s", method);
        ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_CONVERGED);
        close_solver(&problem, &x);
        ck_assert_double_eq_tol(x, 0.1, 1e-6);
    }
}

TEST_EVERY_METHOD(the_scale_of_the_function_does_not_change_the_path)
{
    double first[2], x[2];
    for (int exponent = -80; exponent <= 80; exponent += 80) {
        host_problem problem = rosenbrock;
        problem.scale = ldexp(1, exponent);
        open_solver(&problem, rosenbrock_start, "%s gtol=0 max_iterations=8", method);
        ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_ITERATION_LIMIT);
        close_solver(&problem, exponent == -80 ? first : x);
        for (int i = 0; i < 2 && exponent > -80; i++)
            ck_assert_double_eq(x[i], first[i]);
    }
}

TEST_EVERY_METHOD(slopes_lead_to_a_minimum_that_values_cannot_show)
{
    host_problem problem = {1, bowl, .data = &(double){strstr(method, "fp64") ? 1e13 : 1e4}};
    double x = 1.01;
    open_solver(&problem, &x, "%s", method);
    ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_CONVERGED);
    close_solver(&problem, &x);
    ck_assert_double_eq_tol(x, 1, 2e-7);
}

START_TEST(rosenbrock_ends_at_ones_with_a_tight_line_search)
{
    static const char *const specs[] = {
        "lbfgs", "bfgs", "newton", "cg", "cg formula=fletcher-reeves", "cg formula=hager-zhang"};
    for (size_t i = 0; i < 2 * COUNT(specs); i++) {
        host_problem problem = rosenbrock;
        double x[2];
        open_solver(&problem, rosenbrock_start, "%s dtype=%s c2=0.1 gtol=1e-4", specs[i / 2],
                    dtypes[i % 2]);
        const talweg_report report = run_solver(&problem);
        close_solver(&problem, x);
        ck_assert_msg(report.outcome == TALWEG_CONVERGED && report.iterations <= 60, "%s",
                      specs[i / 2]);
        ck_assert_double_eq_tol(x[0], 1, 5e-4);
        ck_assert_double_eq_tol(x[1], 1, 5e-4);
    }
}

TEST_EVERY_METHOD(each_step_of_a_line_search_meets_the_strong_wolfe_conditions)
{
    if (strstr(method, "newton-cg"))
        return;
    host_problem problem = rosenbrock;
    double x[2] = {-1.2, 1}, g[2], next[2], next_g[2];
    open_solver(&problem, x, "%s c1=0.05 c2=0.2", method);
    for (int i = 0; i < 10; i++, memcpy(x, next, sizeof x)) {
        OK(talweg_solver_iterate(NULL, problem.solver));
        OK(talweg_solver_read(problem.solver, "x", next, 2));
        const double rise =
            problem.function(&problem, next, next_g) - problem.function(&problem, x, g);
        const double s[] = {next[0] - x[0], next[1] - x[1]}, forecast = g[0] * s[0] + g[1] * s[1];
        ck_assert_double_le(rise, 0.05 * forecast);
        ck_assert_double_le(fabs(next_g[0] * s[0] + next_g[1] * s[1]), -0.2 * forecast);
    }
    close_solver(&problem, NULL);
}

TEST_EVERY_METHOD(a_function_without_a_floor_is_unbounded)
{
    const host_problem problems[] = {{1, slope}, {1, cliff}, {3, bowl, .scale = -1}};
    for (size_t i = 0; i < COUNT(problems); i++) {
        host_problem problem = problems[i];
        open_solver(&problem, NULL, "%s", method);
        const talweg_report report = run_solver(&problem);
        close_solver(&problem, NULL);
        ck_assert_msg(report.outcome == TALWEG_UNBOUNDED, "problem %zu: %s", i,
                      talweg_outcome_text(report.outcome));
        ck_assert_double_finite(report.value);
        ck_assert_uint_lt(report.evaluations, 1000);
    }
}

TEST_EVERY_METHOD(a_wrong_gradient_is_the_precision_limit_and_loses_nothing)
{
    for (int tiny = 0; tiny < 2; tiny++) {
        host_problem problem = {3, misleading_bowl, .scale = tiny ? 1e-12 : 1};
        double x[] = {4, 4, 4};
        open_solver(&problem, x, "%s", method);
        ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_PRECISION_LIMIT);
        ck_assert_ptr_nonnull(strstr(talweg_solver_message(problem.solver), "derivatives"));
        close_solver(&problem, x);
        ck_assert(x[0] == 4 && x[1] == 4 && x[2] == 4);
    }
}

TEST_EVERY_METHOD(a_tolerance_past_reach_is_the_precision_limit)
{
    host_problem problem = {1, bowl_at_a_third};
    open_solver(&problem, NULL, "%s gtol=0", method);
    const talweg_report report = run_solver(&problem);
    ck_assert_ptr_nonnull(strstr(talweg_solver_message(problem.solver), "tolerance"));
    close_solver(&problem, NULL);
    ck_assert_int_eq(report.outcome, TALWEG_PRECISION_LIMIT);
    ck_assert_double_lt(report.gradient_norm, problem.fp64 ? 1e-15 : 1e-6);
}

TEST_EVERY_METHOD(rtol_is_relative_to_the_first_gradient)
{
    host_problem problem = {3, bowl, .scale = 1e6};
    open_solver(&problem, NULL, "%s gtol=0 rtol=0.01", method);
    const talweg_report report = run_solver(&problem);
    close_solver(&problem, NULL);
    ck_assert_int_eq(report.outcome, TALWEG_CONVERGED);
    ck_assert_double_le(report.gradient_norm, 0.01 * 18e6);
}

TEST_EVERY_METHOD(iterating_and_going_on_past_a_limit_give_the_bits_of_one_run)
{
    host_problem whole = rosenbrock, pieces = rosenbrock;
    double expected[2], x[2];
    open_solver(&whole, rosenbrock_start, "%s max_iterations=12", method);
    run_solver(&whole);
    close_solver(&whole, expected);

    talweg_report report;
    talweg_curvature curvature;
    talweg_gradient_check check;
    open_solver(&pieces, rosenbrock_start, "%s max_iterations=5", method);
    for (unsigned i = 1; i <= 6; i++) {
        OK(talweg_solver_iterate(&report, pieces.solver));
        ck_assert_int_eq(report.outcome, i < 5 ? TALWEG_RUNNING : TALWEG_ITERATION_LIMIT);
        ck_assert_uint_eq(report.iterations, i < 5 ? i : 5);
        ck_assert_uint_eq(report.evaluations, pieces.calls);
    }
    OK(talweg_solver_classify(&curvature, pieces.solver));
    OK(talweg_solver_check_gradient(&check, pieces.solver));
    OK(talweg_solver_set(pieces.solver, "max_iterations", 12));
    ck_assert_uint_eq(run_solver(&pieces).evaluations, whole.calls);
    close_solver(&pieces, x);
    ck_assert_mem_eq(x, expected, sizeof x);
}

/* Whichever call it is, the solver holds the best point so far, and can go on from it. */
static void interrupt(const char *method, unsigned call, talweg_reply reply)
{
    host_problem problem = rosenbrock;
    problem.last_call = call;
    problem.last_reply = reply;
    double x[2], gradient[2], ours[2];
    talweg_report report;
    open_solver(&problem, rosenbrock_start, "%s max_iterations=14", method);
    if (reply == TALWEG_STOP)
        OK(talweg_solver_run(&report, problem.solver));
    else
        REFUSED(talweg_solver_run(&report, problem.solver), TALWEG_CALLBACK_ERROR, "failed");
    ck_assert_int_eq(report.outcome, reply == TALWEG_STOP ? TALWEG_STOPPED : TALWEG_RUNNING);
    OK(talweg_solver_read(problem.solver, "x", x, 2));
    if (call > 1) {
        OK(talweg_solver_read(problem.solver, "gradient", ours, 2));
        ck_assert_double_eq(report.value, problem.lowest);
        ck_assert_float_eq(problem.function(&problem, x, gradient), problem.lowest);
        ck_assert_float_eq(ours[0], gradient[0]);
    }
    const double before = problem.lowest;
    ck_assert_double_lt(run_solver(&problem).value, before);
    close_solver(&problem, NULL);
}

TEST_EVERY_METHOD(a_callback_that_stops_or_fails_leaves_the_best_point)
{
    for (unsigned call = 1; call <= 12; call++)
        interrupt(method, call, call % 2 ? TALWEG_STOP : TALWEG_FAIL);
}

TEST_EVERY_METHOD(the_evaluation_limit_is_exact_and_leaves_the_best_point)
{
    host_problem problem = rosenbrock;
    open_solver(&problem, rosenbrock_start, "%s", method);
    for (unsigned limit = 1; limit <= 12; limit += 1 + limit / 2) {
        OK(talweg_solver_set(problem.solver, "max_evaluations", limit));
        const talweg_report report = run_solver(&problem);
        ck_assert_int_eq(report.outcome, TALWEG_EVALUATION_LIMIT);
        ck_assert(report.evaluations == limit && problem.calls == limit);
        ck_assert_double_eq(report.value, problem.lowest);
    }
    close_solver(&problem, NULL);
}

TEST_EVERY_METHOD(a_start_outside_the_domain_is_refused)
{
    host_problem problem = {1, log_barrier};
    double x = -1;
    open_solver(&problem, &x, "%s", method);
    REFUSED(talweg_solver_run(NULL, problem.solver), TALWEG_NONFINITE, "at the start");
    OK(talweg_solver_write(problem.solver, "x", &(double){0.5}, 1));
    ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_CONVERGED);
    close_solver(&problem, NULL);
}

/* Its minimum is at 3 of each unit, and `data` holds the units. */
static double bowl_in_units(const host_problem *problem, const double *x, double *gradient)
{
    const double *units = problem->data;
    double value = 0;
    for (size_t i = 0; i < problem->size; i++) {
        const double gap = x[i] / units[i] - 3;
        value += gap * gap;
        gradient[i] = 2 * gap / units[i];
    }
    return value;
}

TEST_EVERY_METHOD(a_gradient_that_is_small_by_its_unit_does_not_pass_for_converged)
{
    const double units[][3] = {{1e6, 1, 2}, {1, 1e12, 1e7}};
    const double starts[][2] = {{0, 0}, {-1.2, 1}, {0.9, 0.81}};
    for (size_t i = 0; i < COUNT(starts) * COUNT(units); i++) {
        const double *unit = units[i / 3], *from = starts[i % 3];
        const double start[] = {from[0] * unit[0], from[1] * unit[1], 0};
        host_problem problem = {i % 3 ? 2 : 3, i % 3 ? rosenbrock_in_units : bowl_in_units,
                                .data = unit};
        open_solver(&problem, start, "%s max_iterations=30", method);
        const talweg_report report = run_solver(&problem);
        close_solver(&problem, NULL);
        ck_assert_msg(report.outcome != TALWEG_CONVERGED || report.value < 1e-4,
                      "problem %zu converged at %g", i, report.value);
    }
}

START_TEST(lbfgs_solves_unknowns_of_unlike_units)
{
    host_problem problem = {2, bowl_in_units, .data = (double[]){1e6, 1}};
    open_solver(&problem, NULL, "lbfgs dtype=fp64");
    const talweg_report report = run_solver(&problem);
    close_solver(&problem, NULL);
    ck_assert_int_eq(report.outcome, TALWEG_CONVERGED);
    ck_assert_double_lt(report.value, 1e-9);
}

START_TEST(a_box_narrower_than_gtol_is_still_searched)
{
    for (size_t i = 0; i < COUNT(dtypes); i++) {
        host_problem problem = {1, bowl_in_units, .data = &(double){1e-7}};
        double x = 9e-7;
        open_solver(&problem, &x, "lbfgs lower=0 upper=1e-6 gtol=1e-5 dtype=%s", dtypes[i]);
        run_solver(&problem);
        close_solver(&problem, &x);
        ck_assert_double_eq_tol(x, 3e-7, 1e-12);
    }
}

static double cosine(const host_problem *problem, const double *x, double *gradient)
{
    gradient[0] = -sin(x[0]);
    return cos(x[0]);
}

TEST_EVERY_METHOD(a_start_on_a_maximum_is_left)
{
    host_problem problem = {1, cosine};
    open_solver(&problem, NULL, "%s", method);
    ck_assert_double_eq_tol(run_solver(&problem).value, -1, 1e-6);
    close_solver(&problem, NULL);
    open_solver(&problem, NULL, "%s max_iterations=0", method);
    const talweg_report report = run_solver(&problem);
    close_solver(&problem, NULL);
    ck_assert(report.outcome == TALWEG_ITERATION_LIMIT && report.iterations == 0);
}

static double bowl_without_gradient(const host_problem *problem, const double *x, double *gradient)
{
    const double value = bowl(problem, x, gradient);
    memset(gradient, 0, problem->size * sizeof *gradient);
    return value;
}

TEST_EVERY_METHOD(a_gradient_that_is_left_at_zero_is_not_converged)
{
    host_problem problem = {1, bowl_without_gradient};
    open_solver(&problem, NULL, "%s", method);
    ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_PRECISION_LIMIT);
    close_solver(&problem, NULL);
}

static double minus_log(const host_problem *problem, const double *x, double *gradient)
{
    gradient[0] = -1 / x[0];
    return -log(x[0]);
}

TEST_EVERY_METHOD(a_fall_that_flattens_but_never_ends_is_not_converged)
{
    host_problem problem = {1, minus_log};
    open_solver(&problem, &(double){1}, "%s max_iterations=200", method);
    ck_assert_int_ne(run_solver(&problem).outcome, TALWEG_CONVERGED);
    close_solver(&problem, NULL);
}

void add_tests(Suite *suite)
{
    const TTest *const cases[] = {
        slopes_lead_to_a_minimum_that_values_cannot_show,
        each_step_of_a_line_search_meets_the_strong_wolfe_conditions,
        a_start_at_the_minimum_is_converged_and_unchanged,
        a_start_within_rounding_of_the_minimum_is_converged_and_unchanged,
        steps_back_from_nan_and_finds_one_minimum_at_any_scale,
        the_scale_of_the_function_does_not_change_the_path,
        rosenbrock_ends_at_ones_with_a_tight_line_search,
        a_function_without_a_floor_is_unbounded,
        a_wrong_gradient_is_the_precision_limit_and_loses_nothing,
        a_tolerance_past_reach_is_the_precision_limit,
        rtol_is_relative_to_the_first_gradient,
        iterating_and_going_on_past_a_limit_give_the_bits_of_one_run,
        a_callback_that_stops_or_fails_leaves_the_best_point,
        the_evaluation_limit_is_exact_and_leaves_the_best_point,
        a_start_outside_the_domain_is_refused,
        a_gradient_that_is_small_by_its_unit_does_not_pass_for_converged,
        lbfgs_solves_unknowns_of_unlike_units,
        a_box_narrower_than_gtol_is_still_searched,
        a_start_on_a_maximum_is_left,
        a_gradient_that_is_left_at_zero_is_not_converged,
        a_fall_that_flattens_but_never_ends_is_not_converged,
    };
    add_all(add_case(suite, "cases", ""), cases, COUNT(cases));
}
