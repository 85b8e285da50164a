/* The steps of linear conjugate gradients, which lower the model r'z + z'Hz / 2 from z.
 * The square of the scale is their preconditioner. */
#ifndef TW_SOLVE_KRYLOV_H
#define TW_SOLVE_KRYLOV_H

#include "solve/point.h"

typedef struct {
    tw_buffer solution, residual; /* z, and the model's gradient there */
    tw_buffer heading, image;     /* p, and H p */

    double unit;            /* of the first scaled residual; p is kept in it */
    double residual_square; /* scaled, and in that unit */
    double residual_peak, solution_peak;
    tw_sums of_heading; /* probed by z, with both divided by the scale */
    double curvature;   /* p'Hp */
    double change;      /* of the model so far */
} tw_krylov;

/* Given the four buffers and the scaled residual's largest element, heads down the residual. */
talweg_status tw_krylov_begin(tw_krylov *cg, const tw_space *space, double peak);
/* Finds the image and the curvature. */
talweg_status tw_krylov_multiply(tw_krylov *cg, talweg_solver *solver);
/* The step to the model's minimum along the heading, if the curvature is positive. */
double tw_krylov_best_step(const tw_krylov *cg);
/* Takes a step. With `turn`, it also finds the next heading. */
talweg_status tw_krylov_advance(tw_krylov *cg, const tw_space *space, double step, bool turn);

/* A step in a trust region. These calls use the solver's direction and three work vectors. */

#define TW_CG_STEPS_OPTION                                                                         \
    {                                                                                              \
        "cg_steps", TALWEG_INTEGER, 1000, "[1, 1e9]", "the most products spent on one step"        \
    }

/* A step of the model, which is the solver's direction. */
typedef struct {
    double length; /* of the scaled unknowns */
    double change; /* of the model */
    bool on_edge;
} tw_proposal;

/* Begins at a step of 0, with the residual that the first work vector holds. */
talweg_status tw_krylov_begin_step(tw_krylov *cg, talweg_solver *solver, double peak);
/* A `forcing` that asks more as the gradient falls, which makes the convergence superlinear. */
double tw_forcing(const talweg_solver *solver);
/* Lowers the model, whose gradient the first work vector holds, until that has fallen by the factor
 * `forcing`, or the step reaches the radius. It follows negative curvature there (Steihaug). */
talweg_status tw_propose(tw_proposal *out, talweg_solver *solver, double radius, double forcing);

#endif
