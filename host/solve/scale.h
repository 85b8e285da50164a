/* The scale of the unknowns, where the caller gives none. */
#ifndef TW_SOLVE_SCALE_H
#define TW_SOLVE_SCALE_H

#include "solve/point.h"

extern const talweg_option tw_scale_options[];

/* Whether the solver chooses the scale. */
bool tw_has_automatic_scale(const talweg_solver *solver);
/* Gives all unknowns the size of the largest as their scale, before the start is evaluated. */
void tw_reset_scale(talweg_solver *solver);
/* Makes the present sizes of the unknowns their scale, if the gradient shows that they are better
 * than the scale so far. The method then starts afresh. */
talweg_status tw_review_scale(talweg_solver *solver);
/* The same, whatever the gradient shows. */
talweg_status tw_scale_by_sizes(talweg_solver *solver);

#endif
