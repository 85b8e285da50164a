/* A dense Jacobian by finite differences of the residuals, within the bounds. */
#ifndef TW_SOLVE_SQUARES_DIFFERENCES_H
#define TW_SOLVE_SQUARES_DIFFERENCES_H

#include "solve/solver.h"

/* Fills the model's Jacobian at x, whose residuals the model holds. It uses two work vectors. */
talweg_status tw_estimate_jacobian(talweg_solver *solver, tw_buffer x);
/* Changes to careful differences for the rest of the solve, if it has used rough ones so far. */
talweg_status tw_sharpen_differences(bool *has_changed, talweg_solver *solver);

#endif
