/* A dense Jacobian by finite differences of the residuals, within the bounds. */
#ifndef TW_SOLVE_SQUARES_DIFFERENCES_H
#define TW_SOLVE_SQUARES_DIFFERENCES_H

#include "solve/solver.h"

/* Fills the model's Jacobian at x, whose residuals the model holds. It uses two work vectors. */
talweg_status tw_estimate_jacobian(talweg_solver *solver, tw_buffer x);

#endif
