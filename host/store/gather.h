/* Fills a role of a tensor from where it lay before, on the device. These only enqueue. */
#ifndef TW_STORE_GATHER_H
#define TW_STORE_GATHER_H

#include "store/bank.h"

/* A role of one tensor: its buffer, its first element there, and its bank's capacity for state. */
typedef struct {
    cl_mem buffer;
    cl_ulong first, capacity;
} tw_place;

talweg_status tw_copy_from(const talweg_tensor *tensor, unsigned role, tw_place old);

/* `rows` has a 32-bit integer for each row. One from 0 up is an old row. Of one below 0, the
 * complement counts first through the old rows, for a clone with fresh state, and then through the
 * new ones. */
typedef struct {
    cl_mem rows;
    size_t old_rows;
    cl_mem new_values; /* the role's codes for the new rows, or NULL */
    float fresh;       /* what the role starts as otherwise */
} tw_selection;

talweg_status tw_gather_rows(const talweg_tensor *tensor, unsigned role, tw_place old,
                             tw_selection selection);
/* Puts its program in the device's cache. */
talweg_status tw_compile_gather(talweg_device *device);

#endif
