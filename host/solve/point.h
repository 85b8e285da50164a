/* Trying points along the solver's direction. */
#ifndef TW_SOLVE_POINT_H
#define TW_SOLVE_POINT_H

#include "solve/call.h"

/* Puts the trial's x a `step` along `direction`, projected on the bounds. */
talweg_status tw_place(talweg_solver *solver, tw_buffer direction, double step);
/* The same, for a method's own pass that has placed it. */
talweg_status tw_note_placement(talweg_solver *solver, double step);
/* Takes in the report of such a pass. */
void tw_take_placement(tw_point *trial, const double row[4], double step);

/* Fills in the point's norms and sizes, and its slope along `direction`, which may be absent. */
talweg_status tw_measure(tw_point *point, talweg_solver *solver, tw_buffer direction);
/* Takes in the rows of another pass that measures. */
void tw_take_measure(tw_point *point, double rows[2][4]);
/* Measures the trial along the solver's direction, with such a pass. */
typedef talweg_status (*tw_measurer)(talweg_solver *solver);

/* Calls the objective and measures. Unless all is finite, the value becomes +INFINITY. */
talweg_status tw_evaluate(tw_point *point, talweg_solver *solver, tw_buffer direction);
/* The same for the trial. `measure` may be NULL. */
talweg_status tw_evaluate_trial(talweg_solver *solver, tw_measurer measure);
/* The same, for a trial that is a candidate for the next iterate. */
talweg_status tw_try(talweg_solver *solver, tw_measurer measure);

/* How far rounding may have moved a value. */
double tw_noise(const talweg_solver *solver, double value);
/* The change of value between two points of the line. Where rounding would hide it, it is worked
 * out from their slopes, which stay accurate for longer. */
double tw_rise(const talweg_solver *solver, const tw_point *from, const tw_point *to);
/* The current point, as the beginning of the line that the trial lies on. */
tw_point tw_origin(const talweg_solver *solver);
/* Whether the trial is lower than the current point by `share` of its forecast. */
bool tw_is_lower(const talweg_solver *solver, double share);
/* Whether a point is far past any scale that the start suggests, though inside fp32's range. */
bool tw_has_run_off(const talweg_solver *solver, const tw_point *point);
/* The step at which the cubic through two points is least. NaN if it has no minimum. */
double tw_cubic_minimum(const talweg_solver *solver, const tw_point *a, const tw_point *b);

/* Holds on to a trial that is being passed over, if it is the lowest yet. */
void tw_keep(talweg_solver *solver);
/* Moves to the trial, or to the kept point if that is lower. */
void tw_accept(talweg_solver *solver);
/* Moves to the kept point, if there is one. */
bool tw_accept_kept(talweg_solver *solver);

/* out = the Hessian at the current point, times `vector`. A difference goes about `step` times the
 * vector. It reports the sums of `out`, probed by `vector`, and may use the trial point. */
talweg_status tw_multiply(tw_sums *sums, talweg_solver *solver, tw_buffer out, tw_buffer vector,
                          double step);
/* How far a product by differences should move the scaled unknowns. */
double tw_scaled_reach(const talweg_solver *solver);

#endif
