/* Tests whether a small gradient means that the minimum is near. */
#ifndef TW_SOLVE_PROBE_H
#define TW_SOLVE_PROBE_H

#include "solve/point.h"

/* Moves the solver, if some of the unknowns lead to a value that is lower by more than `fall`. */
talweg_status tw_probe(bool *moved, talweg_solver *solver, double fall);

#endif
