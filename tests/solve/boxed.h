/* Problems with bounds. record_scipy.py calls these functions too. */
#ifndef TESTS_SOLVE_BOXED_H
#define TESTS_SOLVE_BOXED_H

#include <stddef.h>

enum {
    BOXED_MAX_SIZE = 64 * 64
};

typedef struct {
    const char *name;
    int n;
    double (*value)(const double *x, double *gradient);
    /* Sets element i of the start and of the bounds, which begin as 0 and as infinite. */
    void (*describe)(int i, double *start, double *lower, double *upper);
} boxed_problem;

/* NULL past the last. */
const boxed_problem *boxed_at(size_t index);
void boxed_start(const boxed_problem *problem, double *start, double *lower, double *upper);

#endif
