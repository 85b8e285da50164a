/* Moving tensors to new banks, when their rows, roles or formats change, or when others leave.
 *
 * A bank that a chosen tensor lies in is replaced by two: one for the chosen, and one for the rest.
 * The roles cross one at a time, so that only one is held twice. A space that need not change is
 * inherited instead, buffers and all, and so is one that the caller has a view into.
 *
 * Once a role has crossed there is no way back. So tw_move_begin does all that can be refused, and
 * tw_move_finish loses nothing if the driver fails it, and can be called again. */
#ifndef TW_STEP_MOVE_H
#define TW_STEP_MOVE_H

#include "step/placement.h"
#include "store/gather.h"

typedef enum {
    MOVE_ROLES,   /* the chosen tensors gain state, or lose some */
    MOVE_ROWS,    /* they get other rows */
    MOVE_FORMATS, /* one gets other formats for its parameters or gradient, and keeps its places */
    MOVE_OUT,     /* they leave the optimizer */
    MOVE_ALL      /* none is chosen, views no longer count, and every gap is closed */
} tw_move_kind;

typedef struct {
    talweg_tensor was; /* its bank is NULL unless the tensor moves, and gone once that has begun */
    bool chosen;
    struct tw_origin *origin;
    tw_buffer staged[ROLE_MASTER + 1]; /* codes for new rows or in a new format; none is zeros */
} tw_moved_tensor;

typedef struct {
    tw_move_kind kind;
    tw_model model;
    tw_moved_tensor *moved_tensors; /* by id */
    tw_buffer rows;                 /* as tw_gather_rows takes them */
    talweg_tensor *converted;       /* under MOVE_FORMATS, the chosen one */
    const tw_bank *sibling;         /* whose tensors it joins, if not NULL */

    struct tw_origin *origins;
    size_t origin_count;
    tw_updater *updaters; /* the new ones, which the step has once the move has begun */
    bool begun;
    unsigned next_role;
} tw_move;

talweg_status tw_move_create(tw_move **out, tw_model model, tw_move_kind kind);
/* Call before changing the tensor's layout or shape. */
void tw_move_choose(tw_move *move, const talweg_tensor *tensor);
talweg_status tw_move_begin(tw_move *move);
/* Until this has succeeded, nothing may touch the roles of a tensor. `groups` may have been moved.
 */
talweg_status tw_move_finish(tw_move *move, const tw_group *groups);
/* If the move has not begun, the tensors are as they were. Takes NULL. */
void tw_move_destroy(tw_move *move);

#endif
