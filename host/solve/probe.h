/* Tests whether a small gradient means that the minimum is near. */
#ifndef TW_SOLVE_PROBE_H
#define TW_SOLVE_PROBE_H

#include "solve/point.h"

/* An unknown that is smaller than this share of its scale counts as being this large. */
#define TW_LEAST_SIZE 1e-4
/* A value counts as 0 once it is this share of the fall since the start. */
#define TW_NEGLIGIBLE 1e-20

typedef struct {
    bool moved;
    /* How the sensitivity grows as the unknowns move by a share of their sizes. It is NaN if the
     * shortest such move leaves the function's domain. */
    double stiffness;
} tw_probe_result;

/* Moves the solver, if some of the unknowns lead to a clearly lower value. It also says anew
 * whether the gradient is `suspect`. */
talweg_status tw_probe(tw_probe_result *out, talweg_solver *solver);

#endif
