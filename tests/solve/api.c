/* Specs, options and roles, and what is refused. */
#include "solve/host.h"

START_TEST(a_bad_spec_or_size_is_refused_by_name)
{
    static const struct {
        const char *spec;
        size_t size;
        talweg_status status;
        const char *words;
    } refusals[] = {
        {"adam", 2, TALWEG_INVALID, "unknown method \"adam\" (methods: lbfgs, bfgs, cg"},
        {"gtol=1", 2, TALWEG_INVALID, "begins with its method"},
        {"cg lower=0", 2, TALWEG_INVALID, "unknown option \"lower\""},
        {"lbfgs history=101", 2, TALWEG_INVALID, "[1, 100]"},
        {"lbfgs lower=2 upper=1", 2, TALWEG_INVALID, "lower=2 is above upper=1"},
        {"lbfgs lower=nan", 2, TALWEG_INVALID, "lower cannot be"},
        {"cg c1=0.2", 2, TALWEG_INVALID, "c1=0.2 is not below c2=0.1"},
        {"gd dtype=fp16", 2, TALWEG_INVALID, "fp32 or fp64"},
        {"lm", 2, TALWEG_INVALID, "needs the number of residuals"},
        {"lm residuals=1e15", 2, TALWEG_NO_MEMORY, "more than one buffer holds"},
        {"lm residuals=1e6", 40000, TALWEG_NO_MEMORY, "give its products"},
        {"gd", 0, TALWEG_INVALID, "at least one unknown"},
        {"gd", SIZE_MAX, TALWEG_NO_MEMORY, "that one buffer holds"},
        {"bfgs", 1000000, TALWEG_NO_MEMORY, "use lbfgs or newton-cg"},
        {"newton", 46341, TALWEG_NO_MEMORY, "use lbfgs or newton-cg"},
    };
    for (size_t i = 0; i < COUNT(refusals); i++) {
        talweg_solver *solver = (talweg_solver *)&solver;
        REFUSED(talweg_solver_create(&solver, test_device(), refusals[i].spec, refusals[i].size),
                refusals[i].status, refusals[i].words);
        ck_assert_ptr_null(solver);
    }
}

START_TEST(every_listed_option_reads_back_as_its_default)
{
    size_t count = 0;
    for (const talweg_method *method; (method = talweg_method_at(count)); count++) {
        talweg_solver *solver;
        talweg_option option;
        const char *spec = strcmp(method->name, "lm") == 0 ? "lm residuals=1" : method->name;
        OK(talweg_solver_create(&solver, test_device(), spec, 2));
        for (size_t i = 0; talweg_method_option_at(&option, method, i); i++) {
            double value;
            OK(talweg_solver_get(&value, solver, option.name));
            ck_assert_msg(value == option.initial && option.help, "%s", option.name);
        }
        talweg_solver_destroy(solver);
    }
    ck_assert_uint_eq(count, 8);
}

START_TEST(a_refused_call_changes_nothing)
{
    host_problem problem = rosenbrock;
    double x[2] = {0}, c2;
    open_solver(&problem, (double[]){3, 4}, " L-BFGS, History = 3 upper=5");
    talweg_solver *solver = problem.solver;
    REFUSED(talweg_solver_set(solver, "HISTORY", 5), TALWEG_INVALID, "give it in the spec");
    REFUSED(talweg_solver_set(solver, "c2", 1e-5), TALWEG_INVALID, "not below");
    REFUSED(talweg_solver_write(solver, "x", x, 3), TALWEG_INVALID, "has 2 elements, not 3");
    REFUSED(talweg_solver_write(solver, "x", (double[]){1, NAN}, 2), TALWEG_INVALID, "element 1");
    REFUSED(talweg_solver_write(solver, "x", (double[]){1e39, 1}, 2), TALWEG_INVALID, "in fp32");
    REFUSED(talweg_solver_write(solver, "lower", (double[]){0, INFINITY}, 2), TALWEG_INVALID,
            "element 1");
    REFUSED(talweg_solver_write(solver, "gradient", x, 2), TALWEG_INVALID, "cannot be written");
    REFUSED(talweg_solver_write(solver, "rhs", x, 2), TALWEG_INVALID, "use linear-cg");
    REFUSED(talweg_solver_read(solver, "w", x, 2), TALWEG_INVALID,
            "x, gradient, lower, upper, l1, scale)");
    REFUSED(talweg_solver_read(solver, "gradient", x, 2), TALWEG_INVALID, "iterate first");
    REFUSED(talweg_solver_set_callback(solver, 7, NULL, NULL), TALWEG_INVALID, "7 is no");
    REFUSED(talweg_solver_read_pair(solver, 0, x, x, 2), TALWEG_INVALID, "none at index 0");
    REFUSED(talweg_solver_add_pair(solver, x, x, 3), TALWEG_INVALID, "must be 2");
    REFUSED(talweg_solver_add_pair(solver, (double[]){1, 1}, (double[]){1, NAN}, 2), TALWEG_INVALID,
            "element 1 of \"change\"");
    REFUSED(talweg_solver_direction(solver, x, x, 2), TALWEG_INVALID, "without bounds");
    REFUSED(talweg_solver_read_inverse(solver, x, 4), TALWEG_INVALID, "use bfgs");
    ck_assert_uint_eq(talweg_solver_pair_count(solver), 0);
    REFUSED(talweg_solver_run(NULL, NULL), TALWEG_INVALID, "solver is NULL");

    cl_mem buffer = clCreateBuffer(talweg_device_context(test_device()), 0, 8, NULL, NULL);
    REFUSED(talweg_solver_copy(solver, "x", (talweg_view){buffer, 1}), TALWEG_INVALID, "too short");
    clReleaseMemObject(buffer);

    OK(talweg_solver_get(&c2, solver, "c2"));
    ck_assert_double_eq(c2, 0.9);
    OK(talweg_solver_read(solver, "lower", x, 2));
    ck_assert(x[0] == -INFINITY && x[1] == -INFINITY);
    OK(talweg_solver_read(solver, "upper", x, 2));
    ck_assert(x[0] == 5 && x[1] == 5);
    close_solver(&problem, x);
    ck_assert(x[0] == 3 && x[1] == 4);
}

START_TEST(crossed_bounds_are_refused_and_keep_the_start)
{
    host_problem problem = rosenbrock;
    double x[] = {3, 4};
    open_solver(&problem, x, "lbfgs upper=2");
    OK(talweg_solver_write(problem.solver, "lower", (double[]){0, 2.5}, 2));
    REFUSED(talweg_solver_run(NULL, problem.solver), TALWEG_INVALID, "above \"upper\"");
    ck_assert_uint_eq(problem.calls, 0);
    close_solver(&problem, x);
    ck_assert(x[0] == 3 && x[1] == 4);
}

START_TEST(equal_bounds_fix_an_unknown_though_fp32_cannot_hold_them)
{
    host_problem problem = rosenbrock;
    double x[2];
    open_solver(&problem, NULL, "lbfgs");
    OK(talweg_solver_write(problem.solver, "lower", (double[]){0.1, -INFINITY}, 2));
    OK(talweg_solver_write(problem.solver, "upper", (double[]){0.1, INFINITY}, 2));
    OK(talweg_solver_write(problem.solver, "x", (double[]){1, 1}, 2));
    ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_CONVERGED);
    close_solver(&problem, x);
    ck_assert_double_eq_tol(x[0], 0.1, 1e-8);
    ck_assert_double_eq_tol(x[1], 0.01, 1e-7);
}

START_TEST(a_solver_without_its_callback_says_which)
{
    host_problem problem = {2};
    open_solver(&problem, NULL, "cg");
    REFUSED(talweg_solver_run(NULL, problem.solver), TALWEG_INVALID, "TALWEG_OBJECTIVE");
    close_solver(&problem, NULL);
    open_solver(&problem, NULL, "linear-cg");
    REFUSED(talweg_solver_run(NULL, problem.solver), TALWEG_INVALID, "TALWEG_PRODUCT");
    close_solver(&problem, NULL);
}

static double meddle(const host_problem *problem, const double *x, double *gradient)
{
    REFUSED(talweg_solver_iterate(NULL, problem->solver), TALWEG_INVALID, "its own solver");
    REFUSED(talweg_solver_write(problem->solver, "x", x, 2), TALWEG_INVALID, "its own solver");
    return rosenbrock.function(problem, x, gradient);
}

START_TEST(a_callback_cannot_drive_its_own_solver)
{
    host_problem problem = {2, meddle};
    open_solver(&problem, NULL, "lbfgs max_iterations=2");
    ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_ITERATION_LIMIT);
    close_solver(&problem, NULL);
}

START_TEST(a_solution_passes_to_another_solver_on_the_device_and_a_new_start_forgets_the_old)
{
    host_problem rough = rosenbrock, fine = rosenbrock;
    talweg_view view;
    open_solver(&rough, rosenbrock_start, "lbfgs max_iterations=5");
    const talweg_report first = run_solver(&rough);
    OK(talweg_solver_get_view(&view, rough.solver, "x"));
    open_solver(&fine, NULL, "cg max_iterations=0");
    OK(talweg_solver_copy(fine.solver, "x", view));
    ck_assert_double_eq(run_solver(&fine).value, first.value);
    close_solver(&fine, NULL);

    OK(talweg_solver_write(rough.solver, "x", rosenbrock_start, 2));
    const talweg_report again = run_solver(&rough);
    close_solver(&rough, NULL);
    ck_assert(again.value == first.value && again.evaluations == first.evaluations);
}

void add_tests(Suite *suite)
{
    const TTest *const tests[] = {
        a_bad_spec_or_size_is_refused_by_name,
        every_listed_option_reads_back_as_its_default,
        a_refused_call_changes_nothing,
        crossed_bounds_are_refused_and_keep_the_start,
        equal_bounds_fix_an_unknown_though_fp32_cannot_hold_them,
        a_solver_without_its_callback_says_which,
        a_callback_cannot_drive_its_own_solver,
        a_solution_passes_to_another_solver_on_the_device_and_a_new_start_forgets_the_old,
    };
    add_all(add_case(suite, "api", ""), tests, COUNT(tests));
}
