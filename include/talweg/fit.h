/** @file
 * Many small fits: one model, fitted separately to each of many rows of data, as for the pixels of
 * an image. Each fit is Levenberg-Marquardt, and runs on the device from its start to its end. */
#ifndef TALWEG_FIT_H
#define TALWEG_FIT_H

#include <talweg/opencl.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TALWEG_MAX_FORMULA 2000      /**< Bytes in a formula. */
#define TALWEG_MAX_NESTING 50        /**< Depth of brackets, signs and powers in a formula. */
#define TALWEG_MAX_FIT_VARIABLES 8   /**< Variables of a model. */
#define TALWEG_MAX_FIT_PARAMETERS 32 /**< Parameters of a model. */
#define TALWEG_MAX_FIT_POINTS 65536  /**< Points in one fit. */

/** A model: give `formula` or `source`. A list of names has spaces or commas between them. */
typedef struct {
    const char *formula;    /**< Such as "a * exp(-x / tau) + c". */
    const char *parameters; /**< Such as "a tau c". */
    const char *variables;  /**< NULL means one variable: x, or the formula's one other name. */
    const char *fixed;      /**< The parameters that keep their start. May be NULL. */
    /** OpenCL C that defines one of these two, in which `real` is float or double:
     *
     *     real model(const real *x, const real *p)
     *     real model_with_gradient(const real *x, const real *p, real *gradient)
     */
    const char *source;
} talweg_fit_model;

/** An input with one row for each fit, or one row for all. It holds floats, or doubles with
 * dtype=fp64. Give `host` or `device`. With neither, the input is absent. */
typedef struct {
    const void *host;   /**< The values, in host memory. */
    talweg_view device; /**< The values, on the device. */
    bool shared;        /**< Whether there is only one row. */
} talweg_fit_array;

/** The data. A point is missing if its y, its weight or a variable is NaN, or its weight is 0. */
typedef struct {
    size_t fits;              /**< The number of fits. */
    size_t points;            /**< The number of points in each. */
    talweg_fit_array x;       /**< A row has `points` values of each variable in turn. */
    talweg_fit_array y;       /**< A row has `points` values. */
    talweg_fit_array start;   /**< A row has a starting value for each parameter. */
    talweg_fit_array weights; /**< Optional, shaped like `y`: 1 / variance of each point. */
    talweg_fit_array lower;   /**< Optional, shaped like `start`. A bound may be infinite. */
    talweg_fit_array upper;   /**< Likewise. */
} talweg_fit_data;

/** How one fit ended. From TALWEG_FIT_BAD_START on, it did not begin and its results are NaN. */
typedef enum {
    TALWEG_FIT_CONVERGED = 0,   /**< It reached a local minimum, within the bounds. */
    TALWEG_FIT_ITERATION_LIMIT, /**< It took max_iterations iterations. */
    TALWEG_FIT_SINGULAR,        /**< Where it ended, the data do not determine every parameter. */
    TALWEG_FIT_STALLED,         /**< No step lowers the cost, although its slope is not 0. */
    TALWEG_FIT_BAD_START,       /**< The model or a derivative is not finite at the start. */
    TALWEG_FIT_BAD_BOUNDS,      /**< A bound is NaN, or the lower is above the upper. */
    TALWEG_FIT_BAD_DATA,        /**< There is an infinite value, or a negative weight or count. */
    TALWEG_FIT_TOO_FEW_POINTS,  /**< There are fewer points than parameters to fit. */
} talweg_fit_outcome;

/** Host arrays for the results, with a row for each fit. All but the first two may be NULL. Each
 * `void *` points to floats, or to doubles with `dtype=fp64`. */
typedef struct {
    void *parameters;     /**< The fitted values, shaped like `start`, which they may overwrite. */
    uint8_t *outcomes;    /**< A #talweg_fit_outcome. */
    void *errors;         /**< A standard error for each parameter; 0 for a fixed one. */
    void *covariance;     /**< The covariance matrix: n by n values for n parameters. */
    void *cost;           /**< Half the weighted sum of squares, or half the Poisson deviance. */
    uint32_t *iterations; /**< The number of iterations. */
} talweg_fit_results;

/** Fits `model` to each row of `data`, and returns once the arrays of `out` are filled.
 *
 * A fit that goes wrong has its own outcome, and does not fail the call. Host arrays may be larger
 * than the device's memory. The first call with a model compiles it, even with 0 fits. Several
 * threads may call it at once. If memory or the driver fails, `out` may be partly filled.
 * @param options NULL, or as in "dtype=fp64 likelihood=poisson max_iterations=100". The other
 *     options are ftol and absolute_weights.
 * @retval TALWEG_INVALID The formula, a name, an option or an array is wrong.
 * @retval TALWEG_COMPILE_ERROR The model's `source` does not compile. */
TALWEG_API talweg_status talweg_fit(const talweg_fit_results *out, talweg_device *device,
                                    const talweg_fit_model *model, const talweg_fit_data *data,
                                    const char *options);

/** Returns a phrase that explains an outcome, and what to do about it. It is never NULL. */
TALWEG_API const char *talweg_fit_outcome_text(talweg_fit_outcome outcome);

#ifdef __cplusplus
}
#endif

#endif
