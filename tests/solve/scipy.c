/* Holds the solvers to SciPy's results, which record_scipy.py has written into two files.
 * With TALWEG_TABLE set, it prints the tables of docs/solvers.md. */
#include <stdio.h>
#include <stdlib.h>

#include "solve/boxed.h"
#include "solve/host.h"
#include "solve/mgh.h"

static const char *const rivals[] = {"lbfgs", "bfgs", "cg", "newton-cg", "newton"};
static const char shared_options[] = "dtype=fp64 gtol=1e-6 max_iterations=2000";

/* Reads the numbers that follow `key` on its line of a file. */
static void look_up(double *out, size_t count, const char *path, const char *key)
{
    FILE *file = fopen(path, "r");
    ck_assert_ptr_nonnull(file);
    char line[256] = "";
    while (strncmp(line, key, strlen(key)) != 0)
        if (!fgets(line, sizeof line, file))
            ck_abort_msg("%s has no line for %s", path, key);
    fclose(file);
    char *at = line + strlen(key) - 1; /* on the comma */
    for (size_t i = 0; i < count; i++)
        out[i] = strtod(at + 1, &at);
}

static double value_of(const host_problem *problem, const double *x, double *gradient)
{
    return mgh_value(problem->data, x, gradient);
}

static void hessian_of(const host_problem *problem, const double *x, double *hessian)
{
    mgh_hessian(problem->data, x, hessian);
}

typedef struct {
    bool solved;
    double evaluations, calls; /* of the objective, and of every callback */
} score;

static score our_score(const char *method, const mgh_problem *mgh)
{
    host_problem problem = {mgh->n, value_of, hessian_of, .data = mgh};
    double x[MGH_MAX_SIZE], gradient[MGH_MAX_SIZE];
    mgh_start(mgh, x);
    open_solver(&problem, x, "%s %s", method, shared_options);
    const talweg_report report = run_solver(&problem);
    close_solver(&problem, x);

    ck_assert_double_eq(report.value, mgh_value(mgh, x, gradient));
    ck_assert_double_le(report.value, problem.lowest * (1 + 1e-12));
    for (int i = 0; i < mgh->n && report.outcome == TALWEG_CONVERGED; i++)
        ck_assert_double_le(fabs(gradient[i]), 1e-6);
    return (score){mgh_is_solved(mgh, report.value), (double)report.evaluations,
                   (double)(report.evaluations + report.products + report.hessians)};
}

static score scipy_score(const char *method, const mgh_problem *mgh)
{
    char key[64];
    double row[3];
    snprintf(key, sizeof key, "%s,%s,", method, mgh->name);
    look_up(row, COUNT(row), TESTS_DIR "/solve/scipy_mgh.csv", key);
    return (score){mgh_is_solved(mgh, row[0]), row[1], row[1] + row[2]};
}

START_TEST(solves_as_many_of_the_mgh_set_as_scipy_in_as_few_evaluations)
{
    int ours = 0, theirs = 0, both = 0;
    double log_evaluations = 0, log_calls = 0;
    for (size_t i = 0; mgh_at(i); i++) {
        const score our = our_score(rivals[_i], mgh_at(i)),
                    their = scipy_score(rivals[_i], mgh_at(i));
        ours += our.solved;
        theirs += their.solved;
        if (our.solved && their.solved) {
            both++;
            log_evaluations += log(our.evaluations / their.evaluations);
            log_calls += log(our.calls / their.calls);
        }
        if (getenv("TALWEG_TABLE"))
            printf("%-10s %-21s %5.0f%c / %5.0f%c  with Hessians %5.0f / %5.0f\n", rivals[_i],
                   mgh_at(i)->name, our.evaluations, our.solved ? ' ' : '*', their.evaluations,
                   their.solved ? ' ' : '*', our.calls, their.calls);
    }
    if (getenv("TALWEG_TABLE"))
        printf("%-10s solves %d / %d; evaluations %.2f, with Hessians %.2f of SciPy's\n",
               rivals[_i], ours, theirs, exp(log_evaluations / both), exp(log_calls / both));
    fflush(stdout);
    ck_assert_int_ge(both, 20);
    ck_assert_int_ge(ours, theirs);
    ck_assert_double_le(exp(log_evaluations / both), 1.2);
    ck_assert_double_le(exp(log_calls / both), 1.2);
}

static double boxed_value(const host_problem *problem, const double *x, double *gradient)
{
    return ((const boxed_problem *)problem->data)->value(x, gradient);
}

START_TEST(bounded_lbfgs_reaches_the_minimum_that_scipy_reaches)
{
    static double x[BOXED_MAX_SIZE], lower[BOXED_MAX_SIZE], upper[BOXED_MAX_SIZE];
    const boxed_problem *boxed = boxed_at(_i);
    boxed_start(boxed, x, lower, upper);
    host_problem problem = {boxed->n, boxed_value, .data = boxed, .lower = lower, .upper = upper};
    open_solver(&problem, x, "lbfgs %s", shared_options);
    OK(talweg_solver_write(problem.solver, "lower", lower, problem.size));
    OK(talweg_solver_write(problem.solver, "upper", upper, problem.size));
    const talweg_report report = run_solver(&problem);
    close_solver(&problem, x);

    char key[64];
    double scipy[2];
    size_t held = 0;
    snprintf(key, sizeof key, "%s,", boxed->name);
    look_up(scipy, COUNT(scipy), TESTS_DIR "/solve/scipy_boxed.csv", key);
    for (size_t i = 0; i < problem.size; i++)
        held += x[i] == lower[i] || x[i] == upper[i];
    if (getenv("TALWEG_TABLE"))
        printf("%-27s %4zu of %4zu held  %.10g / %.10g  %3u / %3.0f evaluations\n", boxed->name,
               held, problem.size, report.value, scipy[0], problem.calls, scipy[1]);
    fflush(stdout);
    ck_assert_int_eq(report.outcome, TALWEG_CONVERGED);
    ck_assert_uint_gt(held, 0);
    ck_assert_double_eq_tol(report.value, scipy[0], 1e-7 * fabs(scipy[0]));
    ck_assert_double_le(problem.calls, 1.5 * scipy[1]);
}

void add_tests(Suite *suite)
{
    tcase_add_loop_test(add_case(suite, "mgh", ""),
                        solves_as_many_of_the_mgh_set_as_scipy_in_as_few_evaluations, 0,
                        COUNT(rivals));
    tcase_add_loop_test(add_case(suite, "boxed", ""),
                        bounded_lbfgs_reaches_the_minimum_that_scipy_reaches, 0, 5);
}
