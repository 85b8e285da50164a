/* Which rank keeps the state of what. */
#include <stdlib.h>

#include "shard/shard.h"

tw_share *tw_share_of(const talweg_tensor *tensor)
{
    return &tw_shard_of(tensor->owner)->shares[tensor->serial];
}

static tw_span elements_of(const talweg_tensor *tensor, int rank)
{
    const tw_share *share = tw_share_of(tensor);
    const tw_span all = {0, tensor->count};
    if (share->sharing == SHARED_WHOLE)
        return rank == share->holder ? all : (tw_span){0, 0};
    return tw_overlap(all, (tw_span){(size_t)rank * share->stride, share->stride});
}

tw_span tw_span_of(const talweg_tensor *tensor, unsigned role, int rank)
{
    const tw_span elements = elements_of(tensor, rank);
    if (tw_share_of(tensor)->sharing == SHARED_WHOLE && elements.count > 0)
        return (tw_span){0, tw_whole_size(tensor, role)};
    return elements;
}

static void assign(talweg_tensor *tensor, tw_sharing sharing, size_t parts, int holder, int rank)
{
    *tw_share_of(tensor) =
        (tw_share){sharing, tw_round_up(tw_divide_up(tensor->count, parts), TW_ALIGNMENT), holder};
    tensor->layout.partitioned = true;
    tensor->layout.span = elements_of(tensor, rank);
}

typedef struct {
    talweg_tensor *tensor;
    uint64_t bytes;
} load;

/* What a whole tensor costs its holder: its state, and its mean gradient. */
static uint64_t held_bytes(const talweg_tensor *tensor)
{
    uint64_t bytes = tensor->count * sizeof(float);
    for (unsigned role = BINDABLE_ROLES; role < ROLE_COUNT; role++)
        if (tw_has_role(tensor, role))
            bytes += tw_format_size(tensor->layout.formats[role], tw_whole_size(tensor, role));
    return bytes;
}

static int largest_first(const void *left, const void *right)
{
    const load *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a->tensor->id > b->tensor->id) - (a->tensor->id < b->tensor->id);
}

/* Each goes to the rank that holds least, so that no two ranks differ by more than one tensor. */
static void deal(load *loads, size_t count, uint64_t *held, talweg_place place)
{
    qsort(loads, count, sizeof *loads, largest_first);
    for (size_t i = 0; i < count; i++) {
        int holder = 0;
        for (int rank = 1; rank < place.size; rank++)
            holder = held[rank] < held[holder] ? rank : holder;
        held[holder] += loads[i].bytes;
        assign(loads[i].tensor, SHARED_WHOLE, 1, holder, place.rank);
    }
}

static void partition(talweg_optimizer *opt, size_t first, size_t end, load *loads, uint64_t *held)
{
    const talweg_place place = tw_comm_of(opt)->place;
    size_t count = 0;
    for (size_t i = 0; i < end; i++) {
        talweg_tensor *tensor = opt->tensors[i];
        const bool whole = tw_driver_of(tw_group_of(tensor)->rule)->whole_tensors;
        if (whole && i < first)
            held[tw_share_of(tensor)->holder] += held_bytes(tensor);
        else if (whole)
            loads[count++] = (load){tensor, held_bytes(tensor)};
        else if (i >= first)
            assign(tensor, SHARED_EVENLY, place.size, 0, place.rank);
    }
    deal(loads, count, held, place);
}

talweg_status tw_partition(talweg_optimizer *opt, size_t first, size_t end)
{
    if (first == end)
        return TALWEG_OK;
    for (size_t i = first; i < end; i++)
        if (opt->tensors[i]->layout.sparse)
            return TW_FAIL(TALWEG_INVALID,
                           "tensor \"%s\": sparse=true cannot be sharded; give it a dense gradient "
                           "and row_mask=true",
                           opt->tensors[i]->name);
    tw_shard *shard = tw_shard_of(opt);
    tw_share *shares = realloc(shard->shares, opt->tensors_added * sizeof *shares);
    if (!shares)
        return TW_OUT_OF_MEMORY();
    shard->shares = shares;
    load *loads = malloc((end - first) * sizeof *loads);
    uint64_t *held = calloc(tw_comm_of(opt)->place.size, sizeof *held);
    const talweg_status status = loads && held ? TALWEG_OK : TW_OUT_OF_MEMORY();
    if (status == TALWEG_OK)
        partition(opt, first, end, loads, held);
    free(loads);
    free(held);
    return status;
}
