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

#endif
