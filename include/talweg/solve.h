/** @file
 * Full-batch solvers for smooth functions whose unknowns live on an OpenCL device.
 *
 * Create a solver, give it callbacks and a start, and run it. One thread at a time may use a
 * solver, and separate solvers may share a device. A callback that tries to run or change its own
 * solver gets TALWEG_INVALID. */
#ifndef TALWEG_SOLVE_H
#define TALWEG_SOLVE_H

#include <talweg/opencl.h>

#ifdef __cplusplus
extern "C" {
#endif

/** @name Creating a solver */

/** A minimisation method, with its options, its callbacks and its current point. */
typedef struct talweg_solver talweg_solver;

/** Creates a solver for `size` unknowns, which start at 0.
 * @param spec A method and its options, such as "lbfgs history=20 lower=0". Vectors on the device
 *     hold floats, or doubles with dtype=fp64.
 * @retval TALWEG_INVALID The method or an option is wrong, or `size` is 0.
 * @retval TALWEG_NO_MEMORY The problem is too large for this method on this device. */
TALWEG_API talweg_status talweg_solver_create(talweg_solver **out, talweg_device *device,
                                              const char *spec, size_t size);

/** Frees a solver, which may be NULL. */
TALWEG_API void talweg_solver_destroy(talweg_solver *solver);

/** Sets the option `key`, even in the middle of a solve. A boolean is 0 or 1, and a choice is its
 * index.
 * @retval TALWEG_INVALID The option is unknown or out of range, or it is fixed at creation: dtype,
 *     history, lower, upper, l1, scale, residuals, jacobian, loss or loss_scale. */
TALWEG_API talweg_status talweg_solver_set(talweg_solver *solver, const char *key, double value);

/** Gives the value of the option `key`. "auto" is -1.
 * @retval TALWEG_INVALID The method has no such option. */
TALWEG_API talweg_status talweg_solver_get(double *out, const talweg_solver *solver,
                                           const char *key);

/** @name Callbacks */

/** What a callback computes. */
typedef enum {
    TALWEG_OBJECTIVE, /**< `value` is f(x), and `out` its gradient. */
    TALWEG_PRODUCT,   /**< `out` is the Hessian at x, or linear-cg's matrix, times `vector`. */
    TALWEG_HESSIAN,   /**< `out` is the whole Hessian at x, in row-major order. */
    TALWEG_RESIDUALS, /**< For lm: `out` is the residuals at x, or NaN outside the domain. */
    TALWEG_JACOBIAN,  /**< `out` is their derivatives, with a row for each residual. */
    TALWEG_JACOBIAN_PRODUCT,   /**< `out` is the Jacobian at x times `vector`. */
    TALWEG_TRANSPOSED_PRODUCT, /**< `out` is its transpose times `vector`. */
} talweg_callback_kind;

/** The arguments and results of a callback. The views are at offset 0, and their buffers differ
 * from call to call. Write only the elements of `out`, and not the padding after them. */
typedef struct {
    cl_command_queue queue;  /**< Enqueue your work here. You need not wait for it. */
    size_t size;             /**< The number of unknowns. */
    talweg_view x;           /**< The point. */
    talweg_view vector;      /**< Only for a product: the vector to multiply. */
    talweg_view out;         /**< Where the result goes. */
    double value;            /**< Set it to f(x), or to NaN or infinity outside f's domain. */
    const void *host_x;      /**< Only in a host callback, until it returns: `x` on the host. */
    const void *host_vector; /**< Likewise `vector`. All three hold float (fp64: double). */
    void *host_out;          /**< Likewise `out`. */
} talweg_call;

/** What a callback returns. */
typedef enum {
    TALWEG_CONTINUE = 0, /**< Go on. */
    TALWEG_STOP,         /**< End with the outcome TALWEG_STOPPED, and ignore this result. */
    TALWEG_FAIL,         /**< End with the status TALWEG_CALLBACK_ERROR. */
} talweg_reply;

/** A function of yours. `user` is what you gave with it. */
typedef talweg_reply (*talweg_callback)(talweg_call *call, void *user);

/** Sets one kind of callback, or removes it with NULL, and starts a new solve from x.
 *
 * linear-cg needs TALWEG_PRODUCT, lm TALWEG_RESIDUALS, and the other methods TALWEG_OBJECTIVE. A
 * missing Hessian is built from products, missing products from differences of gradients, and a
 * missing Jacobian from differences of residuals. With jacobian=products, lm needs both products.
 */
TALWEG_API talweg_status talweg_solver_set_callback(talweg_solver *solver,
                                                    talweg_callback_kind kind,
                                                    talweg_callback callback, void *user);

/** Like talweg_solver_set_callback(), for a function that runs on the host. It reads `host_x` and
 * `host_vector`, and fills `host_out`. These are arrays of float, or of double with `dtype=fp64`.
 * That takes fewer copies and waits than using the views. */
TALWEG_API talweg_status talweg_solver_set_host_callback(talweg_solver *solver,
                                                         talweg_callback_kind kind,
                                                         talweg_callback callback, void *user);

/** @name Vectors
 * A solver's roles are "x", "gradient" (read-only, after the first iteration) and linear-cg's
 * "rhs". The roles "lower", "upper", "l1" and "scale" replace those options with a value for each
 * unknown. Setting a vector starts a new solve from x, which is first moved into the bounds.
 * lm also has the read-only "residuals", "weights" and "jacobian", which may call the callbacks. */

/** Copies `count` values from the host into a role, converted to the solver's dtype.
 * @retval TALWEG_INVALID The method lacks the role, `count` is not its size, or the role cannot
 *     hold one of the values. */
TALWEG_API talweg_status talweg_solver_write(talweg_solver *solver, const char *role,
                                             const double *values, size_t count);

/** Copies a role to the host, as `count` doubles. It waits for the device.
 * @retval TALWEG_INVALID The method lacks the role, or `count` is not its size. */
TALWEG_API talweg_status talweg_solver_read(talweg_solver *solver, const char *role, double *values,
                                            size_t count);

/** Enqueues a copy into a role from your buffer, which holds values of the solver's dtype.
 * @retval TALWEG_INVALID The method lacks the role, or the buffer is too small. */
TALWEG_API talweg_status talweg_solver_copy(talweg_solver *solver, const char *role,
                                            talweg_view source);

/** Gives the place of a role on the device, for reading. The view is valid until the solver next
 * iterates or is written to. */
TALWEG_API talweg_status talweg_solver_get_view(talweg_view *out, talweg_solver *solver,
                                                const char *role);

/** @name Solving
 * However a call ends, even in a failure, the role "x" is the best point seen. */

/** Why a solve ended. */
typedef enum {
    TALWEG_RUNNING = 0,      /**< It has not ended yet. */
    TALWEG_CONVERGED,        /**< The test of gtol, rtol, ftol, xtol or xrtol holds. */
    TALWEG_ITERATION_LIMIT,  /**< To go on, raise max_iterations and run again. */
    TALWEG_PRECISION_LIMIT,  /**< No lower point was found, for rounding or a wrong gradient. */
    TALWEG_STOPPED,          /**< A callback returned TALWEG_STOP. Run again to go on. */
    TALWEG_UNBOUNDED,        /**< f falls without end, or linear-cg's matrix is not definite. */
    TALWEG_EVALUATION_LIMIT, /**< To go on, raise max_evaluations and run again. */
} talweg_outcome;

/** The state of a solve. */
typedef struct {
    talweg_outcome outcome; /**< Why it ended. */
    uint64_t iterations;    /**< Iterations so far. */
    uint64_t evaluations;   /**< Calls of TALWEG_OBJECTIVE, with differences; lm's trial points. */
    uint64_t products;      /**< Calls for a product, or for a difference of residuals. */
    uint64_t hessians;      /**< Calls of TALWEG_HESSIAN; lm's dense Jacobians. */
    double value;           /**< f(x), with any L1 penalty. NaN before the first evaluation. */
    double gradient_norm;   /**< The gradient's largest element, of those that no bound blocks. */
} talweg_report;

/** Like talweg_solver_run(), but takes only one iteration. */
TALWEG_API talweg_status talweg_solver_iterate(talweg_report *out, talweg_solver *solver);

/** Iterates until the solve ends. A solve that does not converge still returns TALWEG_OK, so look
 * at its outcome. `out` may be NULL, and is filled after a failure too.
 * @retval TALWEG_INVALID A callback that the method needs is missing, or the bounds are wrong.
 * @retval TALWEG_NONFINITE The start, its value or its gradient is not finite, or a Hessian is not.
 * @retval TALWEG_CALLBACK_ERROR A callback returned TALWEG_FAIL. */
TALWEG_API talweg_status talweg_solver_run(talweg_report *out, talweg_solver *solver);

/** Returns a phrase that describes an outcome. It is never NULL. */
TALWEG_API const char *talweg_outcome_text(talweg_outcome outcome);

/** Returns a description of the solver's last outcome, with advice for this solve. The text is
 * static, and never NULL. */
TALWEG_API const char *talweg_solver_message(const talweg_solver *solver);

/** @name The inverse Hessian
 * lbfgs keeps it as pairs of a step and the gradient's change over that step, and bfgs as a matrix.
 * A new solve forgets it, unless lbfgs has warm_start=true, so set it after the vectors and the
 * callbacks. These calls wait, and give TALWEG_INVALID for another method or a wrong `count`. */

/** Returns the number of pairs that lbfgs has now. */
TALWEG_API size_t talweg_solver_pair_count(const talweg_solver *solver);

/** Copies pair number `index` to the host. Pair 0 is the oldest.
 * @param count The number of unknowns. A multiple of that reads several pairs as rows, which is
 *     faster but needs as much memory on the device.
 * @retval TALWEG_INVALID There is no such pair. */
TALWEG_API talweg_status talweg_solver_read_pair(talweg_solver *solver, size_t index, double *step,
                                                 double *change, size_t count);

/** Adds a pair of `count` values each, unless their inner product is 0 or less. A full history
 * drops its oldest pair. */
TALWEG_API talweg_status talweg_solver_add_pair(talweg_solver *solver, const double *step,
                                                const double *change, size_t count);

/** Sets `direction` to minus the pairs' inverse Hessian times `gradient`, for a caller that takes
 * the steps itself. Both have `count` values.
 * @retval TALWEG_INVALID The solver has bounds or an L1 penalty. */
TALWEG_API talweg_status talweg_solver_direction(talweg_solver *solver, const double *gradient,
                                                 double *direction, size_t count);

/** Copies the inverse Hessian of bfgs to the host. It starts as the identity.
 * @param count The square of the number of unknowns. */
TALWEG_API talweg_status talweg_solver_read_inverse(talweg_solver *solver, double *matrix,
                                                    size_t count);

/** Replaces the inverse Hessian of bfgs with the `count` values of `matrix`, which should be
 * symmetric and positive definite. */
TALWEG_API talweg_status talweg_solver_write_inverse(talweg_solver *solver, const double *matrix,
                                                     size_t count);

/** @name Least squares */

/** Sets `matrix` to the covariance of lm's x: the inverse of the Gauss-Newton matrix, times the
 * variance of the residuals. An unknown that a bound holds has a variance of 0. Every element is
 * infinite if the data do not determine x. It waits, and can fail as talweg_solver_run() does.
 * @param count The square of the number of unknowns.
 * @retval TALWEG_INVALID The method is not lm with a dense Jacobian, or `count` is wrong. */
TALWEG_API talweg_status talweg_solver_read_covariance(talweg_solver *solver, double *matrix,
                                                       size_t count);

/** @name Examining a point
 * These calls examine x before, during or after a solve, and do not disturb it. They can fail as
 * talweg_solver_run() does, and give TALWEG_INVALID under an L1 penalty. */

/** What kind of point x is. */
typedef enum {
    TALWEG_UNDECIDED = 0,  /**< An extreme eigenvalue is near 0, or needs more lanczos_steps. */
    TALWEG_MINIMUM,        /**< All eigenvalues are positive. */
    TALWEG_MAXIMUM,        /**< All are negative. */
    TALWEG_SADDLE,         /**< There are both. */
    TALWEG_NOT_STATIONARY, /**< The gradient is not 0. */
} talweg_point_kind;

/** The Hessian's extreme eigenvalues, over the unknowns that no bound blocks. */
typedef struct {
    talweg_point_kind kind; /**< What they and the gradient show. */
    double smallest;        /**< The smallest eigenvalue. */
    double largest;         /**< The largest. */
} talweg_curvature;

/** Tells whether x is a minimum, a maximum or a saddle, by Lanczos's method.
 * @retval TALWEG_INVALID The method is lm, which has no Hessian. */
TALWEG_API talweg_status talweg_solver_classify(talweg_curvature *out, talweg_solver *solver);

/** Whether a gradient is right. */
typedef enum {
    TALWEG_GRADIENT_UNCLEAR = 0, /**< Rounding hides the slope here. Try another point. */
    TALWEG_GRADIENT_RIGHT,       /**< The error is within 2e-3 in fp32, or 1e-6 in fp64. */
    TALWEG_GRADIENT_WRONG,       /**< The error is larger. */
} talweg_gradient_verdict;

/** The result of checking a gradient. */
typedef struct {
    talweg_gradient_verdict verdict; /**< Whether it is right. */
    double error;                    /**< Its relative error, against finite differences. */
    size_t index;                    /**< If it is wrong: an element that is. */
    double given;                    /**< That element, from the callback. */
    double expected;                 /**< That element, from finite differences. */
} talweg_gradient_check;

/** Compares the gradient at x with finite differences, along three random directions. If they
 * disagree, it finds a wrong element by bisection: a million unknowns cost a few hundred calls. */
TALWEG_API talweg_status talweg_solver_check_gradient(talweg_gradient_check *out,
                                                      talweg_solver *solver);

/** @name Listing the methods */

/** A solver's method. */
typedef struct {
    const char *name; /**< The first word of a spec. */
    const char *help; /**< A line that describes it. */
} talweg_method;

/** Returns method number `index`, or NULL past the last. */
TALWEG_API const talweg_method *talweg_method_at(size_t index);

/** Gives a method's option number `index`, with the method's default. Its own options come first.
 * @return False past the last option. */
TALWEG_API bool talweg_method_option_at(talweg_option *out, const talweg_method *method,
                                        size_t index);

#ifdef __cplusplus
}
#endif

#endif
