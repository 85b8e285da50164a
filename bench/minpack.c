/* The peer of races/fit.py: a loop over MINPACK's lmder1, with Jacobians written by hand and the
 * tolerance that MINPACK recommends. Several threads may call it at once. */
#include <cminpack.h>
#include <float.h>
#include <math.h>
#include <stddef.h>

enum {
    MAX_POINTS = 32,
    MAX_UNKNOWNS = 5,
    RESIDUALS = 1 /* or else MINPACK asks for the Jacobian, by columns */
};

typedef struct {
    const double *x, *y;
} observations;

/* a exp(-x / tau) + c */
static int decay(void *data, int points, int unknowns, const double *p, double *residuals,
                 double *jacobian, int stride, int wanted)
{
    (void)unknowns;
    const observations *row = data;
    const double a = p[0], rate = 1 / p[1], c = p[2];
    for (int i = 0; i < points; i++) {
        const double shape = exp(-row->x[i] * rate);
        if (wanted == RESIDUALS) {
            residuals[i] = a * shape + c - row->y[i];
            continue;
        }
        jacobian[i] = shape;
        jacobian[stride + i] = a * shape * row->x[i] * rate * rate;
        jacobian[2 * stride + i] = 1;
    }
    return 0;
}

/* a exp(-((x - x0)^2 + (y - y0)^2) / (2 s^2)) + c */
static int spot(void *data, int points, int unknowns, const double *p, double *residuals,
                double *jacobian, int stride, int wanted)
{
    (void)unknowns;
    const observations *row = data;
    const double a = p[0], per_width = 1 / p[3], c = p[4];
    for (int i = 0; i < points; i++) {
        const double u = (row->x[i] - p[1]) * per_width;
        const double v = (row->x[points + i] - p[2]) * per_width;
        const double shape = exp(-(u * u + v * v) / 2);
        if (wanted == RESIDUALS) {
            residuals[i] = a * shape + c - row->y[i];
            continue;
        }
        jacobian[i] = shape;
        jacobian[stride + i] = a * shape * per_width * u;
        jacobian[2 * stride + i] = a * shape * per_width * v;
        jacobian[3 * stride + i] = a * shape * per_width * (u * u + v * v);
        jacobian[4 * stride + i] = 1;
    }
    return 0;
}

/* Fits decays if there are 3 unknowns, and else spots. `p` holds the starts, then the results. */
void minpack_fit(size_t fits, int points, int unknowns, const double *x, const double *y, double *p,
                 double *costs)
{
    double residuals[MAX_POINTS], jacobian[MAX_POINTS * MAX_UNKNOWNS];
    double work[5 * MAX_UNKNOWNS + MAX_POINTS];
    int pivots[MAX_UNKNOWNS];
    for (size_t fit = 0; fit < fits; fit++) {
        observations row = {x, y + fit * points};
        lmder1(unknowns == 3 ? decay : spot, &row, points, unknowns, p + fit * unknowns, residuals,
               jacobian, points, sqrt(DBL_EPSILON), pivots, work, sizeof work / sizeof *work);
        costs[fit] = pow(enorm(points, residuals), 2) / 2;
    }
}
