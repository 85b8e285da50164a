/* Calling the caller's functions, on the device's buffers or on copies in host memory. */
#ifndef TW_SOLVE_CALL_H
#define TW_SOLVE_CALL_H

#include "solve/solver.h"

/* A failure, a request to stop and the evaluation limit all come back as TALWEG_CALLBACK_ERROR.
 * `value` may be NULL. */
talweg_status tw_call(double *value, talweg_solver *solver, talweg_callback_kind kind, tw_buffer x,
                      tw_buffer vector, tw_buffer out);
/* A call for the residuals that counts as a product, as which it serves. */
talweg_status tw_call_for_difference(talweg_solver *solver, tw_buffer x, tw_buffer out);

/* Follows each pass that writes a point for a callback. If the callback works in host memory, the
 * point is read back now, so that the wait for the pass's report serves for it too. */
talweg_status tw_prefetch(talweg_solver *solver, tw_buffer x);

/* Frees the copies in host memory. */
void tw_close_callbacks(talweg_solver *solver);

#endif
