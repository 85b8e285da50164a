/* The line search, and the iteration of the methods that use it. */
#ifndef TW_SOLVE_SEARCH_H
#define TW_SOLVE_SEARCH_H

#include "solve/point.h"

extern const talweg_option tw_search_options[];

typedef struct {
    /* Sets the solver's direction and places the first trial. */
    talweg_status (*aim)(talweg_solver *solver);
    /* Takes in the move from the trial to the current point, and says if the solver is informed. */
    talweg_status (*learn)(talweg_solver *solver);
    tw_measurer measure; /* may be NULL */
} tw_descent;

/* Searches along the method's direction. If the solver is not informed, or that search finds
 * nothing, it searches along the steepest descent. */
talweg_status tw_descend(bool *moved, talweg_solver *solver, tw_descent descent);

/* Whether the last move shows positive curvature, s'y, beyond rounding. */
bool tw_is_curved(const talweg_solver *solver, double curvature);

#endif
