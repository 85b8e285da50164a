/* The tests that end a solve, and what they know of its course. */
#ifndef TW_SOLVE_STOPPING_H
#define TW_SOLVE_STOPPING_H

#include "solve/probe.h"

/* Begins the solver's `course` at the current point. */
void tw_begin_course(talweg_solver *solver);
/* Adds the move that led to the current point. */
void tw_note_move(talweg_solver *solver);
/* Keeps the moves so far from passing for signs of convergence. */
void tw_distrust_last_move(talweg_solver *solver);

/* Whether the gradient is within the caller's gtol or rtol. That settles it. */
bool tw_meets_given_tolerance(const talweg_solver *solver);
/* Whether that holds, or the point looks like a minimum to gtol=auto, which a probe must confirm.
 */
bool tw_is_stationary(const talweg_solver *solver);
/* Whether the move from a point of the given value is within the caller's ftol, xtol or xrtol. */
bool tw_is_slight(const talweg_solver *solver, double before);

/* For a point that neither the method nor the probe can leave, gtol=auto asks less. */

/* Whether the gradient is fairly small beside the value. */
bool tw_is_roughly_stationary(const talweg_solver *solver);
/* Whether rounding explains the gradient, given the probe's stiffness. That needs a good scale. */
bool tw_is_at_rounding_floor(const talweg_solver *solver, double stiffness);

#endif
