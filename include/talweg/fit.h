/* Many small fits: one model, fitted separately to each of many rows of data, as for the pixels of
 * an image. Each fit is Levenberg-Marquardt, and runs on the device from its start to its end. */
#ifndef TALWEG_FIT_H
#define TALWEG_FIT_H

#include <talweg/opencl.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TALWEG_MAX_FORMULA 2000 /* bytes */
#define TALWEG_MAX_NESTING 50   /* of brackets, signs and powers in a formula */
#define TALWEG_MAX_FIT_VARIABLES 8
#define TALWEG_MAX_FIT_PARAMETERS 32
#define TALWEG_MAX_FIT_POINTS 65536 /* in one fit */

/* Give a formula or a source. A list of names has spaces or commas between them. */
typedef struct {
    const char *formula;    /* "a * exp(-x / tau) + c" */
    const char *parameters; /* "a tau c" */
    const char *variables;  /* NULL is one variable: x, or the formula's one other name */
    const char *fixed;      /* the parameters that keep their start; may be NULL */
    /* OpenCL C that defines one of these two. `real` is float or double.
     *     real model(const real *x, const real *p)
     *     real model_with_gradient(const real *x, const real *p, real *gradient) */
    const char *source;
} talweg_fit_model;

/* An input with one row for each fit, or one row for all. It holds floats, or doubles with
 * dtype=fp64. Give `host` or `device`; with neither, the input is absent. */
typedef struct {
    const void *host;
    talweg_view device;
    bool shared; /* there is only one row */
} talweg_fit_array;

/* A point is missing where its y, its weight or a variable is NaN, or its weight is 0. */
typedef struct {
    size_t fits, points;
    talweg_fit_array x;       /* a row has `points` values of each variable in turn */
    talweg_fit_array y;       /* a row has `points` values */
    talweg_fit_array start;   /* a row has a value for each parameter */
    talweg_fit_array weights; /* optional, like y: 1 / variance, which multiplies a point's term */
    talweg_fit_array lower, upper; /* optional, like start; a bound may be infinite */
} talweg_fit_data;

typedef enum {
    TALWEG_FIT_CONVERGED = 0,
    TALWEG_FIT_ITERATION_LIMIT,
    TALWEG_FIT_SINGULAR,       /* where the fit ended, the data do not determine every parameter */
    TALWEG_FIT_STALLED,        /* no step lowers the cost, although its slope is not 0 */
    TALWEG_FIT_BAD_START,      /* this fit and those below did not begin, and have NaN results */
    TALWEG_FIT_BAD_BOUNDS,     /* a bound is NaN, or the lower is above the upper */
    TALWEG_FIT_BAD_DATA,       /* an infinite value, or a negative weight or count */
    TALWEG_FIT_TOO_FEW_POINTS, /* fewer than the parameters to fit */
} talweg_fit_outcome;

/* Host arrays with a row for each fit. The first two are needed, and the others may be NULL. */
typedef struct {
    void *parameters;  /* in the dtype, like start, which it may overwrite */
    uint8_t *outcomes; /* a talweg_fit_outcome */
    void *errors;      /* the parameters' standard errors */
    void *covariance;  /* their covariance matrix */
    void *cost;        /* half the weighted sum of squares, or half Poisson's deviance */
    uint32_t *iterations;
} talweg_fit_results;

/* Fits `model` to each row of `data`, fills the arrays of `out`, and returns when they are ready.
 * A fit that goes wrong has its own outcome, and does not fail the call. Host arrays may be larger
 * than the device's memory. The first call with a model compiles it, even with 0 fits.
 *
 * `options` may be NULL, or is as "dtype=fp64 likelihood=poisson max_iterations=100". The others
 * are ftol and absolute_weights.
 *
 * Fails with TALWEG_INVALID for a mistake in the model, the options or the arrays, with
 * TALWEG_COMPILE_ERROR for one in `source`, and with TALWEG_NO_MEMORY or TALWEG_DEVICE_ERROR. After
 * the last two, `out` may be partly filled. Several threads may call it at once. */
TALWEG_API talweg_status talweg_fit(const talweg_fit_results *out, talweg_device *device,
                                    const talweg_fit_model *model, const talweg_fit_data *data,
                                    const char *options);

/* A phrase for people: the outcome, and what to do about it. Never NULL. */
TALWEG_API const char *talweg_fit_outcome_text(talweg_fit_outcome outcome);

#ifdef __cplusplus
}
#endif

#endif
