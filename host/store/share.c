#include "store/share.h"

#include <stdlib.h>

#include "base/number.h"
#include "store/format.h"
#include "store/values.h"

tw_span tw_overlap(tw_span a, tw_span b)
{
    const size_t begin = tw_max(a.begin, b.begin);
    const size_t end = tw_min(a.begin + a.count, b.begin + b.count);
    return begin < end ? (tw_span){begin, end - begin} : (tw_span){a.begin, 0};
}

static tw_span elements_of(const talweg_tensor *tensor, int rank)
{
    const tw_span all = {0, tensor->count};
    if (tensor->sharing == SHARED_WHOLE)
        return rank == tensor->holder ? all : (tw_span){0, 0};
    return tw_overlap(all, (tw_span){(size_t)rank * tensor->share_stride, tensor->share_stride});
}

static void share(talweg_tensor *tensor, tw_sharing sharing, size_t parts, int holder, int rank)
{
    tensor->sharing = sharing;
    tensor->share_stride = tw_round_up(tw_divide_up(tensor->count, parts), TW_ALIGNMENT);
    tensor->holder = holder;
    const tw_span own = elements_of(tensor, rank);
    tensor->share_begin = own.begin;
    tensor->share_count = own.count;
}

void tw_cut_evenly(talweg_tensor *tensor, int size, int rank)
{
    share(tensor, SHARED_EVENLY, size, 0, rank);
}

void tw_hand_whole(talweg_tensor *tensor, int holder, int rank)
{
    share(tensor, SHARED_WHOLE, 1, holder, rank);
}

size_t tw_whole_size(const talweg_tensor *tensor, unsigned role)
{
    talweg_tensor whole = *tensor;
    whole.share_count = whole.count;
    return tw_space_size(&whole, SPACE_OF(role));
}

tw_span tw_own_share(const talweg_tensor *tensor, unsigned role)
{
    const unsigned space = SPACE_OF(role);
    return (tw_span){space == SPACE_STATE ? tensor->share_begin : 0, tw_space_size(tensor, space)};
}

tw_span tw_share_of(const talweg_tensor *tensor, unsigned role, int rank)
{
    const tw_span elements = elements_of(tensor, rank);
    if (tensor->sharing == SHARED_WHOLE && elements.count > 0)
        return (tw_span){0, tw_whole_size(tensor, role)};
    return elements;
}

talweg_status tw_keep_codes(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                            const void *codes, const void *side)
{
    const tw_span own = tw_own_share(tensor, role), kept = tw_overlap((tw_span){first, count}, own);
    if (kept.count == 0)
        return TALWEG_OK;
    const size_t skipped = kept.begin - first;
    return tw_write_codes(tensor, role, kept.begin - own.begin, kept.count,
                          (const char *)codes + tw_code_bytes(tensor->formats[role], skipped),
                          side ? (const char *)side + tw_side_bytes(tensor->formats[role], skipped)
                               : NULL);
}

/* A parameter rounds differently beside a master, so every rank must split it. */
static talweg_status keep_master(const talweg_tensor *tensor, size_t first, size_t count,
                                 const float *values)
{
    uint32_t *master = malloc(count * (sizeof *master + sizeof(uint16_t)) + 1);
    if (!master)
        return TW_OUT_OF_MEMORY();
    tw_split(tensor->formats[ROLE_MASTER], master + count, master, values, count);
    talweg_status status = tw_write_codes(tensor, ROLE_PARAM, first, count, master + count, NULL);
    if (status == TALWEG_OK)
        status = tw_keep_codes(tensor, ROLE_MASTER, first, count, master, NULL);
    free(master);
    return status;
}

talweg_status tw_keep_values(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                             const float *values)
{
    if (role == ROLE_MASTER && tensor->sharing != UNSHARED)
        return keep_master(tensor, first, count, values);
    const tw_span own = tw_own_share(tensor, role), kept = tw_overlap((tw_span){first, count}, own);
    if (kept.count == 0)
        return TALWEG_OK;
    return tw_write_values(tensor, role, kept.begin - own.begin, kept.count,
                           values + (kept.begin - first));
}
