/* Full-batch solvers for smooth functions whose unknowns live on an OpenCL device.
 *
 * Create a solver, give it callbacks and a start, and run it. One solver belongs to one thread at
 * a time; separate solvers may share a device. */
#ifndef TALWEG_SOLVE_H
#define TALWEG_SOLVE_H

#include <talweg/opencl.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct talweg_solver talweg_solver;

/* `spec` is a method and its options: "lbfgs history=20 lower=0 dtype=fp64". `size` is the number
 * of unknowns, which start at 0. Vectors hold floats, or doubles with dtype=fp64. */
TALWEG_API talweg_status talweg_solver_create(talweg_solver **out, talweg_device *device,
                                              const char *spec, size_t size);
TALWEG_API void talweg_solver_destroy(talweg_solver *solver);

/* Any option can be read. All but dtype, history, lower, upper, l1 and scale can be set, also in
 * mid-solve. A boolean is 0 or 1, a choice is its index, and "auto" reads as -1. */
TALWEG_API talweg_status talweg_solver_set(talweg_solver *solver, const char *key, double value);
TALWEG_API talweg_status talweg_solver_get(double *out, const talweg_solver *solver,
                                           const char *key);

/* Callbacks */

typedef enum {
    TALWEG_OBJECTIVE, /* sets `value` to f(x) and `out` to its gradient */
    TALWEG_PRODUCT,   /* sets `out` to the Hessian at x, or linear-cg's matrix, times `vector` */
    TALWEG_HESSIAN,   /* sets `out` to the whole Hessian at x: `size` rows of `size` */
} talweg_callback_kind;

/* The views are at offset 0, and their buffers differ from call to call. Write only to `out`, and
 * only to its elements: the buffers are padded. Work left on `queue` need not be waited for. */
typedef struct {
    cl_command_queue queue;
    size_t size;
    talweg_view x;
    talweg_view vector; /* only for TALWEG_PRODUCT */
    talweg_view out;
    double value; /* NaN or infinity says that x is outside the function's domain */

    /* Only for a host callback: the same vectors in host memory, in the solver's dtype, which
     * are valid until it returns. */
    const void *host_x;
    const void *host_vector;
    void *host_out;
} talweg_call;

typedef enum {
    TALWEG_CONTINUE = 0,
    TALWEG_STOP, /* end with the outcome TALWEG_STOPPED; this call's results are not used */
    TALWEG_FAIL, /* end with the status TALWEG_CALLBACK_ERROR */
} talweg_reply;

typedef talweg_reply (*talweg_callback)(talweg_call *call, void *user);

/* linear-cg needs TALWEG_PRODUCT, and the others TALWEG_OBJECTIVE. A missing Hessian is built from
 * products, and missing products from differences of gradients. NULL removes a callback. */
TALWEG_API talweg_status talweg_solver_set_callback(talweg_solver *solver,
                                                    talweg_callback_kind kind,
                                                    talweg_callback callback, void *user);

/* The same for a function that runs on the host: it reads `host_x` and `host_vector`, and fills
 * `host_out`. This takes fewer copies and waits than moving the views by hand. */
TALWEG_API talweg_status talweg_solver_set_host_callback(talweg_solver *solver,
                                                         talweg_callback_kind kind,
                                                         talweg_callback callback, void *user);

/* Vectors, by role: "x", "gradient" (read only), linear-cg's "rhs", and a value for each unknown in
 * place of the options "lower", "upper", "l1" and "scale". Setting a vector or a callback starts a
 * new solve from x, moved into the bounds. */

/* These two are done with `values` when they return, and convert to and from the solver's dtype. */
TALWEG_API talweg_status talweg_solver_write(talweg_solver *solver, const char *role,
                                             const double *values, size_t count);
TALWEG_API talweg_status talweg_solver_read(talweg_solver *solver, const char *role, double *values,
                                            size_t count);
/* Enqueues a copy from the caller's buffer, which holds the solver's dtype. */
TALWEG_API talweg_status talweg_solver_copy(talweg_solver *solver, const char *role,
                                            talweg_view source);
/* For reading, until the solver next iterates or is written to. */
TALWEG_API talweg_status talweg_solver_get_view(talweg_view *out, talweg_solver *solver,
                                                const char *role);

/* Solving. However a call ends, even in a failure, "x" is the best point seen. */

typedef enum {
    TALWEG_RUNNING = 0,
    TALWEG_CONVERGED,        /* the test of gtol, rtol, ftol, xtol or xrtol holds */
    TALWEG_ITERATION_LIMIT,  /* raise max_iterations to go on */
    TALWEG_PRECISION_LIMIT,  /* no lower point can be found: rounding, or a wrong gradient */
    TALWEG_STOPPED,          /* a callback asked; run again to go on */
    TALWEG_UNBOUNDED,        /* the function falls without end */
    TALWEG_EVALUATION_LIMIT, /* raise max_evaluations to go on */
} talweg_outcome;

typedef struct {
    talweg_outcome outcome;
    uint64_t iterations;
    uint64_t evaluations; /* calls of TALWEG_OBJECTIVE, those for differences too */
    uint64_t products;    /* calls of TALWEG_PRODUCT */
    uint64_t hessians;    /* calls of TALWEG_HESSIAN */
    double value;         /* at x; NaN before the first evaluation */
    double gradient_norm; /* the largest element of the gradient at x that no bound holds */
} talweg_report;

/* One iteration, or all that are left. `out` may be NULL, and is filled after a failure too. */
TALWEG_API talweg_status talweg_solver_iterate(talweg_report *out, talweg_solver *solver);
TALWEG_API talweg_status talweg_solver_run(talweg_report *out, talweg_solver *solver);
/* A phrase for people that names an outcome. Never NULL. */
TALWEG_API const char *talweg_outcome_text(talweg_outcome outcome);
/* The same for the solver's last outcome, with advice that fits its options and what it saw. The
 * text is static, and never NULL. */
TALWEG_API const char *talweg_solver_message(const talweg_solver *solver);

/* What the quasi-Newton methods have learned of the curvature. All these calls wait. A new solve
 * forgets it, unless lbfgs has warm_start=true, so give it after the vectors and the callbacks. */

/* lbfgs keeps pairs of a step and the gradient's change over it. Index 0 is the oldest. */
TALWEG_API size_t talweg_solver_pair_count(const talweg_solver *solver);
/* `count` is the number of unknowns. A multiple of it reads that many pairs from `index` on, as
 * rows, which is faster but needs as much memory on the device. */
TALWEG_API talweg_status talweg_solver_read_pair(talweg_solver *solver, size_t index, double *step,
                                                 double *change, size_t count);
/* A full history drops its oldest. A pair whose product is not positive is left out. */
TALWEG_API talweg_status talweg_solver_add_pair(talweg_solver *solver, const double *step,
                                                const double *change, size_t count);
/* Minus the pairs' inverse Hessian times `gradient`, for a caller who takes the steps. */
TALWEG_API talweg_status talweg_solver_direction(talweg_solver *solver, const double *gradient,
                                                 double *direction, size_t count);

/* bfgs keeps the inverse Hessian, `size` rows of `size`. It reads as the identity at first. What is
 * written should be symmetric and positive definite. */
TALWEG_API talweg_status talweg_solver_read_inverse(talweg_solver *solver, double *matrix,
                                                    size_t count);
TALWEG_API talweg_status talweg_solver_write_inverse(talweg_solver *solver, const double *matrix,
                                                     size_t count);

/* Examining x, before, during or after a solve. Neither call disturbs the solve. */

typedef enum {
    TALWEG_UNDECIDED = 0, /* an extreme eigenvalue is too near 0, or needs more lanczos_steps */
    TALWEG_MINIMUM,
    TALWEG_MAXIMUM,
    TALWEG_SADDLE,
    TALWEG_NOT_STATIONARY, /* the gradient is not 0 */
} talweg_point_kind;

typedef struct {
    talweg_point_kind kind;
    double smallest, largest; /* eigenvalues of the Hessian, over the unknowns not at a bound */
} talweg_curvature;

TALWEG_API talweg_status talweg_solver_classify(talweg_curvature *out, talweg_solver *solver);

typedef enum {
    TALWEG_GRADIENT_UNCLEAR = 0, /* rounding hides the slope here; try another point */
    TALWEG_GRADIENT_RIGHT,
    TALWEG_GRADIENT_WRONG,
} talweg_gradient_verdict;

typedef struct {
    talweg_gradient_verdict verdict;
    double error;           /* relative, between the gradient and differences of the value */
    size_t index;           /* of a wrong gradient: an element that is off, */
    double given, expected; /* what the callback says it is, and what differences say */
} talweg_gradient_check;

TALWEG_API talweg_status talweg_solver_check_gradient(talweg_gradient_check *out,
                                                      talweg_solver *solver);

/* Methods */

typedef struct {
    const char *name;
    const char *help;
} talweg_method;

/* NULL past the last. */
TALWEG_API const talweg_method *talweg_method_at(size_t index);
/* Every option of `method`, its own first, with the method's defaults. False past the last. */
TALWEG_API bool talweg_method_option_at(talweg_option *out, const talweg_method *method,
                                        size_t index);

#ifdef __cplusplus
}
#endif

#endif
