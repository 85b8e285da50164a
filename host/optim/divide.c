/* Which rank keeps the state of what. */
#include <stdlib.h>

#include "optim/sharded.h"
#include "store/format.h"
#include "store/share.h"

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
            bytes += tw_format_size(tensor->formats[role], tw_whole_size(tensor, role));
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
        tw_hand_whole(loads[i].tensor, holder, place.rank);
    }
}

static void divide(talweg_optimizer *opt, size_t first, size_t end, load *loads, uint64_t *held)
{
    const talweg_place place = opt->shard->team.place;
    size_t count = 0;
    for (size_t i = 0; i < end; i++) {
        talweg_tensor *tensor = opt->tensors[i];
        const bool whole = tw_needs_whole_tensors(tw_group_of(tensor)->rule);
        if (whole && i < first)
            held[tensor->holder] += held_bytes(tensor);
        else if (whole)
            loads[count++] = (load){tensor, held_bytes(tensor)};
        else if (i >= first)
            tw_cut_evenly(tensor, place.size, place.rank);
    }
    deal(loads, count, held, place);
}

talweg_status tw_divide(talweg_optimizer *opt, size_t first, size_t end)
{
    if (!opt->shard || first == end)
        return TALWEG_OK;
    for (size_t i = first; i < end; i++)
        if (tw_is_sparse(opt->tensors[i]->formats))
            return TW_FAIL(TALWEG_INVALID,
                           "tensor \"%s\": sparse=true cannot be sharded; give it a dense gradient "
                           "and row_mask=true",
                           opt->tensors[i]->name);
    load *loads = malloc((end - first) * sizeof *loads);
    uint64_t *held = calloc(opt->shard->team.place.size, sizeof *held);
    const talweg_status status = loads && held ? TALWEG_OK : TW_OUT_OF_MEMORY();
    if (status == TALWEG_OK)
        divide(opt, first, end, loads, held);
    free(loads);
    free(held);
    return status;
}
