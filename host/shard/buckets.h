/* Cutting the tensors into buckets, each of which is one collective.
 *
 * A bucket has a lane for each rank, and a lane holds pieces of that rank's shares. A piece of an
 * evenly shared tensor is the same stretch of every share, so a plan does not grow with the ranks.
 * It follows from the tensors alone, and so is the same everywhere. */
#ifndef TW_SHARD_BUCKETS_H
#define TW_SHARD_BUCKETS_H

#include "shard/share.h"

enum {
    TW_GRAIN = 16384 /* a share is cut at multiples of this, and so between two tiles */
};

typedef struct {
    talweg_tensor *tensor;
    size_t bucket;
    size_t first, length; /* within a share, with its padding. A tensor that stays home has 0 */
    size_t at;            /* bytes into its lane, while it travels */
} tw_piece;

typedef struct {
    tw_piece *pieces;
    size_t count; /* 0 past the last bucket */
} tw_bucket;

typedef struct {
    size_t bucket, used;
} tw_lane_end;

typedef struct {
    size_t lane_length; /* in elements, a multiple of TW_GRAIN */
    size_t lane_count;
    /* Long tensors come first, in buckets of their own, which a CPU moves with fewer copies. */
    bool isolates;
    tw_lane_end *ends;
    tw_piece *pieces; /* by bucket, then by tensor */
    size_t piece_count, capacity;
} tw_bucket_plan;

typedef bool tw_travels(const talweg_tensor *tensor);

/* Replaces the plan with one for those of the tensors that are shared as `sharing`. */
talweg_status tw_plan_buckets(tw_bucket_plan *plan, talweg_tensor *const *tensors, size_t count,
                              tw_sharing sharing, tw_travels *travels);
void tw_bucket_plan_release(tw_bucket_plan *plan);

tw_bucket tw_first_bucket(const tw_bucket_plan *plan);
tw_bucket tw_next_bucket(const tw_bucket_plan *plan, tw_bucket bucket);

#endif
