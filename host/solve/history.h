/* L-BFGS's history of pairs: a step s, and the change y of the gradient over it. */
#ifndef TW_SOLVE_HISTORY_H
#define TW_SOLVE_HISTORY_H

#include "solve/solver.h"

/* The kernels' `ring`. */
typedef struct {
    cl_uint first_tile, slots, oldest, pairs;
} tw_pair_ring;

/* The device holds a pair of the scaled unknowns, divided by these powers of two. */
typedef struct {
    double s, y;
} tw_pair_units;

typedef struct {
    tw_pair_ring ring;
    tw_pair_units units[TW_MAX_HISTORY]; /* by slot */
    double g_unit;                       /* of the gradient that the weights were found for */
    bool lacks_newest;  /* the products with the newest pair's y are yet to be taken */
    bool fits_gradient; /* the weights are those of the solver's current gradient */
    tw_buffer *parts;   /* each with up to `part_tiles` tiles */
    size_t part_count, part_tiles;
    tw_buffer products, weights;
} tw_history;

uint64_t tw_history_bytes(const tw_space *space, size_t slots);
talweg_status tw_history_create(tw_history *history, const tw_space *space, size_t slots);
/* Takes a zeroed or half-created history too. */
void tw_history_destroy(tw_history *history, const tw_space *space);

/* Of the calls below, only tw_history_add waits. */

/* Adds the pair of the move from `old` to `current`, and weighs the pairs for the new gradient. */
talweg_status tw_history_record(tw_history *history, const tw_space *space, const tw_point *old,
                                const tw_point *current);
/* s'y of the newest pair, from its row of the report, which is the last. */
double tw_history_curvature(const tw_history *history, const double row[4]);
/* Weighs the pairs for a gradient that no recorded move has led to. */
talweg_status tw_history_review(tw_history *history, const tw_space *space, const tw_point *at);
/* Sets `direction` to `share` of the quasi-Newton step from `at`, and `trial` to where it leads.
 * There must be a pair, and the weights must be those of `at`. */
talweg_status tw_history_blend(const tw_history *history, const tw_space *space, const tw_point *at,
                               double share, tw_buffer direction, tw_buffer trial);

/* Whether the problem is so small that one work-group does an iteration fastest. */
bool tw_history_fits_one_group(const tw_history *history, const tw_space *space);
/* For such a problem, in one launch: measures `trial` along `old_direction`, records the move to
 * it, and blends the step from it into `direction` and `next`. */
talweg_status tw_history_look_ahead(tw_history *history, const tw_space *space, const tw_point *old,
                                    const tw_point *trial, tw_buffer old_direction, double share,
                                    tw_buffer direction, tw_buffer next);

/* Copies pairs out, from the age `first` on, as rows of whole vectors. Age 0 is the oldest. */
talweg_status tw_history_get(tw_history *history, const tw_space *space, size_t first, size_t pairs,
                             tw_buffer s, tw_buffer y);
/* Adds a pair as the newest, if s'y is positive. */
talweg_status tw_history_add(tw_history *history, const tw_space *space, tw_buffer s, tw_buffer y);

#endif
