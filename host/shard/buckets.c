#include "shard/buckets.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/number.h"

static talweg_status append(tw_bucket_plan *plan, tw_piece piece)
{
    if (plan->piece_count == plan->capacity) {
        TW_TRY(TW_MAKE_ROOM(plan->pieces, plan->capacity));
        plan->capacity++;
    }
    plan->pieces[plan->piece_count++] = piece;
    return TALWEG_OK;
}

/* An evenly shared tensor fills all lanes alike, and the first stands for them. */
static talweg_status cut(tw_bucket_plan *plan, talweg_tensor *tensor, size_t length)
{
    tw_lane_end *end = &plan->ends[tw_share_of(tensor)->holder];
    size_t first = 0;
    while (length - first > plan->lane_length - end->used) {
        const size_t fits = (plan->lane_length - end->used) / TW_GRAIN * TW_GRAIN;
        if (fits > 0)
            TW_TRY(append(plan, (tw_piece){tensor, end->bucket, first, fits}));
        first += fits;
        *end = (tw_lane_end){end->bucket + 1, 0};
    }
    end->used += length - first;
    return append(plan, (tw_piece){tensor, end->bucket, first, length - first});
}

/* Cuts either the tensors that travel `alone`, or the others. */
static talweg_status cut_all(tw_bucket_plan *plan, talweg_tensor *const *tensors, size_t count,
                             tw_sharing sharing, tw_travels *travels, bool alone)
{
    for (size_t i = 0; i < count; i++) {
        const tw_share *share = tw_share_of(tensors[i]);
        if (share->sharing != sharing)
            continue;
        const size_t length = travels(tensors[i]) ? share->stride : 0;
        if (alone != (plan->isolates && length >= plan->lane_length / 4))
            continue;
        TW_TRY(cut(plan, tensors[i], length));
        if (alone)
            plan->ends[share->holder] = (tw_lane_end){plan->ends[share->holder].bucket + 1, 0};
    }
    return TALWEG_OK;
}

static int compare_pieces(const void *left, const void *right)
{
    const tw_piece *a = left, *b = right;
    if (a->bucket != b->bucket)
        return a->bucket < b->bucket ? -1 : 1;
    return (a->tensor->id > b->tensor->id) - (a->tensor->id < b->tensor->id);
}

talweg_status tw_plan_buckets(tw_bucket_plan *plan, talweg_tensor *const *tensors, size_t count,
                              tw_sharing sharing, tw_travels *travels)
{
    if (!plan->ends && !(plan->ends = malloc(plan->lane_count * sizeof *plan->ends)))
        return TW_OUT_OF_MEMORY();
    memset(plan->ends, 0, plan->lane_count * sizeof *plan->ends);
    plan->piece_count = 0;
    if (plan->isolates)
        TW_TRY(cut_all(plan, tensors, count, sharing, travels, true));
    TW_TRY(cut_all(plan, tensors, count, sharing, travels, false));
    if (sharing == SHARED_WHOLE && plan->piece_count > 0)
        qsort(plan->pieces, plan->piece_count, sizeof *plan->pieces, compare_pieces);
    return TALWEG_OK;
}

void tw_bucket_plan_release(tw_bucket_plan *plan)
{
    free(plan->ends);
    free(plan->pieces);
}

static tw_bucket bucket_from(const tw_bucket_plan *plan, size_t first)
{
    size_t end = first;
    while (end < plan->piece_count && plan->pieces[end].bucket == plan->pieces[first].bucket)
        end++;
    return (tw_bucket){end > first ? plan->pieces + first : NULL, end - first};
}

tw_bucket tw_first_bucket(const tw_bucket_plan *plan)
{
    return bucket_from(plan, 0);
}

tw_bucket tw_next_bucket(const tw_bucket_plan *plan, tw_bucket bucket)
{
    return bucket_from(plan, (size_t)(bucket.pieces - plan->pieces) + bucket.count);
}
