/* The Gauss-Newton model of a least-squares problem: its residuals, their Jacobian J, and J'WJ,
 * where the weights W come from the loss. */
#ifndef TW_SOLVE_SQUARES_MODEL_H
#define TW_SOLVE_SQUARES_MODEL_H

#include "solve/point.h"

extern const talweg_option tw_model_options[];

/* It leads the state of a method for least squares. */
typedef struct {
    tw_space space; /* of the residuals */
    tw_buffer residuals, pulls, weights;
    tw_buffer others[2]; /* residuals at other points, or a product */
    uint64_t fits;       /* the serial of the x that the model is for, or 0 */
    double largest;      /* of the residuals that were last evaluated */
    double effect;       /* the most that a residual depends on an unknown's size, by differences */
    bool is_careful;     /* its differences are central, with tested steps */

    tw_buffer movable; /* 1 for each unknown that a step may change, else 0 */
    bool is_dense;     /* else there are only products with J, and none of the rest */
    tw_buffer jacobian, slabs, matrix, factor;
} tw_model;

/* The relative rounding error of a residual's terms. */
static inline double tw_model_epsilon(const talweg_solver *solver)
{
    return fmax(solver->space.epsilon, tw_solver_option(solver, "residual_epsilon"));
}

/* Hooks of a tw_method. */
talweg_status tw_model_plan(uint64_t *bytes, const talweg_solver *solver);
talweg_status tw_model_create(talweg_solver *solver);
void tw_model_destroy(talweg_solver *solver);
talweg_status tw_model_evaluate(double *value, talweg_solver *solver, const tw_point *point);
/* Changes to careful differences for the rest of the solve, if it has used rough ones so far. */
talweg_status tw_model_sharpen(bool *has_changed, talweg_solver *solver);
/* out = J'WJ vector, over the movable unknowns. */
talweg_status tw_model_multiply(talweg_solver *solver, tw_buffer out, tw_buffer vector);

/* The two halves of tw_model_evaluate. The first leaves the model as it is, and gives +INFINITY
 * outside the function's domain. The second makes it that point's, and writes its gradient. */
talweg_status tw_model_try(double *value, talweg_solver *solver, tw_buffer x);
talweg_status tw_model_linearise(talweg_solver *solver, const tw_point *point);
/* Makes the model that of the current point, unless it is. */
talweg_status tw_model_refresh(talweg_solver *solver);

/* Frees all unknowns but those that press against a bound. With a direction, it holds those too
 * that the direction would take past theirs, and says whether there were any. */
talweg_status tw_model_mark_movable(talweg_solver *solver);
talweg_status tw_model_hold_blocked(bool *any, talweg_solver *solver, tw_buffer direction);
/* out = vector, over the movable unknowns. */
talweg_status tw_model_keep_movable(const talweg_solver *solver, tw_buffer out, tw_buffer vector);

/* Factors (J'WJ + damping I) / unit, for the scaled unknowns, and sets `rhs` to -g / unit. `margin`
 * is a share of the diagonal that is added too. */
talweg_status tw_model_factor(const talweg_solver *solver, tw_buffer rhs, double unit,
                              double damping, double margin);

#endif
