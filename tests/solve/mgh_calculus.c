/* Values and derivatives of the sums of squares in mgh.c. */
#include <math.h>

#include "solve/mgh.h"

void mgh_start(const mgh_problem *problem, double *x)
{
    for (int j = 0; j < problem->n; j++)
        x[j] = problem->start_at ? problem->start_at(j + 1, problem->n) : problem->start[j];
}

/* Residual i and its gradient, with unknown `moved` displaced by `shift`. */
static double linearise(double *slopes, const mgh_problem *problem, const double *x, int i,
                        int moved, double shift)
{
    const double step = 0x1p-100;
    double complex point[MGH_MAX_SIZE], residual = 0;
    for (int j = 0; j < problem->n; j++)
        point[j] = x[j] + (j == moved ? shift : 0);
    for (int j = 0; j < problem->n; j++) {
        point[j] += step * I;
        residual = problem->residual(point, i, problem->n);
        slopes[j] = cimag(residual) / step;
        point[j] = creal(point[j]);
    }
    return creal(residual);
}

double mgh_value(const mgh_problem *problem, const double *x, double *gradient)
{
    double value = 0, slopes[MGH_MAX_SIZE];
    for (int j = 0; j < problem->n; j++)
        gradient[j] = 0;
    for (int i = 1; i <= problem->m; i++) {
        const double residual = linearise(slopes, problem, x, i, 0, 0);
        value += residual * residual;
        for (int j = 0; j < problem->n; j++)
            gradient[j] += 2 * residual * slopes[j];
    }
    return value;
}

/* The Gauss-Newton part is exact. The residuals' own curvature is a central difference. */
void mgh_hessian(const mgh_problem *problem, const double *x, double *hessian)
{
    const int n = problem->n;
    double slopes[MGH_MAX_SIZE], ahead[MGH_MAX_SIZE], behind[MGH_MAX_SIZE];
    for (int j = 0; j < n * n; j++)
        hessian[j] = 0;
    for (int i = 1; i <= problem->m; i++) {
        const double residual = linearise(slopes, problem, x, i, 0, 0);
        for (int j = 0; j < n; j++) {
            const double h = 4e-6 * fmax(fabs(x[j]), 0.01);
            linearise(ahead, problem, x, i, j, h);
            linearise(behind, problem, x, i, j, -h);
            for (int k = 0; k < n; k++) {
                const double half =
                    slopes[j] * slopes[k] + residual * (ahead[k] - behind[k]) / (2 * h);
                hessian[j * n + k] += half;
                hessian[k * n + j] += half;
            }
        }
    }
}

bool mgh_is_solved(const mgh_problem *problem, double value)
{
    for (int i = 0; i < 2; i++)
        if (fabs(value - problem->minima[i]) <= 1e-5 * problem->minima[i] + 1e-7)
            return true;
    return false;
}
