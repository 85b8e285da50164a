/* Solves a function that is written in plain C, by copying vectors to the host and back. */
#ifndef TESTS_SOLVE_HOST_H
#define TESTS_SOLVE_HOST_H

#include <math.h>

#include <talweg/solve.h>

#include "support/harness.h"

typedef struct host_problem host_problem;

struct host_problem {
    size_t size;
    double (*function)(const host_problem *problem, const double *x, double *gradient);
    /* At most one of these two. Products come from the Hessian, where there is one. */
    void (*hessian)(const host_problem *problem, const double *x, double *hessian);
    void (*product)(const host_problem *problem, const double *vector, double *out);
    const void *data;
    double scale;                /* multiplies the function; 0 is 1 */
    const double *lower, *upper; /* if given, no evaluation may leave them */
    unsigned last_call;          /* if not 0, this call of the objective gets `last_reply` */
    talweg_reply last_reply;
    bool on_host;          /* the callbacks are host callbacks */
    talweg_device *device; /* NULL is the test's own */

    talweg_solver *solver;
    bool fp64;
    unsigned calls;
    double lowest; /* of all values */
};

/* Creates `problem->solver` from a printf format. `start` may be NULL. */
void open_solver(host_problem *problem, const double *start, const char *spec, ...)
    __attribute__((format(printf, 3, 4)));
talweg_report run_solver(host_problem *problem);
/* Reads the solution, unless `x` is NULL, and destroys the solver. */
void close_solver(host_problem *problem, double *x);

extern const char *const dtypes[2];

/* Runs a test for each method that minimises a function, in both precisions. One process does them
 * all, since each new one builds the kernels again. The line that it prints ends at a failure. */
void for_every_method(const char *name, void (*test)(const char *method));
#define TEST_EVERY_METHOD(name)                                                                    \
    static void name##_with(const char *method);                                                   \
    START_TEST(name)                                                                               \
    {                                                                                              \
        for_every_method(#name, name##_with);                                                      \
    }                                                                                              \
    static void name##_with(const char *method)

void add_all(TCase *tests, const TTest *const *list, size_t count);

/* In two unknowns. */
extern const host_problem rosenbrock;
extern const double rosenbrock_start[2];
/* The same of each unknown divided by its unit. `data` holds the units. */
double rosenbrock_in_units(const host_problem *problem, const double *x, double *gradient);

#endif
