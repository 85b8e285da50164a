/* The problems of Moré, Garbow and Hillstrom, "Testing Unconstrained Optimization Software" (1981),
 * all but Osborne 2. record_scipy.py calls these functions too, so both sides see one set. */
#ifndef TESTS_SOLVE_MGH_H
#define TESTS_SOLVE_MGH_H

#include <complex.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    MGH_MAX_SIZE = 12
};

/* A sum of squares. Residuals are complex so that a tiny imaginary step gives exact derivatives. */
typedef struct {
    const char *name;
    int n, m;
    double complex (*residual)(const double complex *x, int i, int n); /* i counts from 1 */
    double start[MGH_MAX_SIZE];
    double minima[2]; /* the published value, and a second local one where there is one */
    double (*start_at)(int j, int n);
} mgh_problem;

/* NULL past the last. */
const mgh_problem *mgh_at(size_t index);

void mgh_start(const mgh_problem *problem, double *x);
double mgh_value(const mgh_problem *problem, const double *x, double *gradient);
void mgh_hessian(const mgh_problem *problem, const double *x, double *hessian);
/* Whether a value is a published minimum, to the six digits that those have. */
bool mgh_is_solved(const mgh_problem *problem, double value);

#endif
