/* Which rank keeps the state of which elements. */
#ifndef TW_SHARD_SHARE_H
#define TW_SHARD_SHARE_H

#include "store/span.h"

typedef enum {
    SHARED_EVENLY, /* each rank has an equal span, but the last ones may have less */
    SHARED_WHOLE   /* one rank has all of it */
} tw_sharing;

/* What sharding knows of a tensor. */
typedef struct {
    tw_sharing sharing;
    size_t stride; /* the most that one rank has, with padding */
    int holder;    /* the rank that has the first element */
    bool started;  /* from rank 0's parameters */
    bool swapped;  /* the last swap or ascent sent it to the other ranks */
    bool sat_out;  /* on this rank, before the ranks settled who takes this step */
} tw_share;

/* partition.c */

tw_share *tw_share_of(const talweg_tensor *tensor);
/* The span of a role that a rank holds. */
tw_span tw_span_of(const talweg_tensor *tensor, unsigned role, int rank);

#endif
