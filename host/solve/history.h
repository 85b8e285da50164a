/* L-BFGS's history of pairs: a step s, and the change y of the gradient over it. */
#ifndef TW_SOLVE_HISTORY_H
#define TW_SOLVE_HISTORY_H

#include "solve/solver.h"

/* The kernels' `ring`. */
typedef struct {
    cl_uint first_tile, slots, oldest, pairs;
} tw_pair_ring;

/* The products of a pair, which the device holds as s / s_unit and y / y_unit. */
typedef struct {
    double s_unit, y_unit;
    double sg, yg;             /* with the current gradient */
    double sy[TW_MAX_HISTORY]; /* s with the y of each slot that is no older */
    double yy[TW_MAX_HISTORY];
} tw_pair_products;

typedef struct {
    tw_pair_ring ring;
    tw_pair_products *products; /* by slot */
    bool lacks_newest;          /* the products with the newest pair's y are yet to be taken */
    bool fits_gradient;         /* sg and yg are those of the solver's current gradient */
    tw_buffer *parts;           /* each with up to `part_tiles` tiles */
    size_t part_count, part_tiles;
    tw_buffer weights;
} tw_history;

uint64_t tw_history_bytes(const tw_space *space, size_t slots);
talweg_status tw_history_create(tw_history *history, const tw_space *space, size_t slots);
/* Takes a zeroed or half-created history too. */
void tw_history_destroy(tw_history *history, const tw_space *space);

/* Adds the pair of the move from `old` to `current`, and gives its s'y. */
talweg_status tw_history_record(double *curvature, tw_history *history, const tw_space *space,
                                const tw_point *old, const tw_point *current);
/* Takes the products with a gradient that no recorded move has led to. */
talweg_status tw_history_review(tw_history *history, const tw_space *space, const tw_point *at);
/* Sets `direction` to `share` of the quasi-Newton step from `at`, and `trial` to where it leads.
 * There must be a pair, and the products must be those of `at`. */
talweg_status tw_history_blend(const tw_history *history, const tw_space *space, const tw_point *at,
                               double share, tw_buffer direction, tw_buffer trial);

/* Copies a pair out. Age 0 is the oldest. */
talweg_status tw_history_get(const tw_history *history, const tw_space *space, size_t age,
                             tw_buffer s, tw_buffer y);
/* Adds a pair as the newest, if s'y is positive. */
talweg_status tw_history_add(tw_history *history, const tw_space *space, tw_buffer s, tw_buffer y);

#endif
