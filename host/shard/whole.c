#include "shard/whole.h"

#include <string.h>

#include "base/number.h"
#include "store/format.h"
#include "store/values.h"

enum {
    CHUNK = TW_SCRATCH_ELEMENTS
};

/* Codes that have side data take at most half of the scratch, and that data fits behind them. */
static char *scratch_side(const tw_team *team)
{
    return (char *)(team->scratch + CHUNK / 2);
}

/* Gathers a chunk that has `size` bytes for each `block` of elements. */
static talweg_status gather(tw_team *team, const talweg_tensor *tensor, unsigned role,
                            tw_span chunk, size_t block, size_t size, const void *mine, void *all)
{
    for (int rank = 0; rank < team->place.size; rank++) {
        const tw_span part = tw_overlap(chunk, tw_share_of(tensor, role, rank));
        team->counts[rank] = (int)(tw_divide_up(part.count, block) * size);
        team->offsets[rank] = (int)((part.begin - chunk.begin) / block * size);
    }
    return tw_all_gather(team, mine, all, team->counts, team->offsets);
}

/* Counted from the start of this rank's share. */
static tw_span own_part(const talweg_tensor *tensor, unsigned role, tw_span chunk)
{
    const tw_span own = tw_own_share(tensor, role), part = tw_overlap(own, chunk);
    return (tw_span){part.begin - own.begin, part.count};
}

talweg_status tw_collect_codes(tw_team *team, const talweg_tensor *tensor, unsigned role,
                               size_t first, size_t count, void *codes, void *side)
{
    if (!team || role < BINDABLE_ROLES)
        return tw_read_codes(tensor, role, first, count, codes, side);
    const unsigned format = tensor->formats[role];
    const tw_span chunk = {first, count}, mine = own_part(tensor, role, chunk);
    TW_TRY(tw_read_codes(tensor, role, mine.begin, mine.count, team->scratch, scratch_side(team)));
    TW_TRY(gather(team, tensor, role, chunk, 1, tw_element_size(format), team->scratch, codes));
    if (!tw_formats[format].side_bytes)
        return TALWEG_OK;
    return gather(team, tensor, role, chunk, tw_formats[format].block,
                  tw_formats[format].side_bytes, scratch_side(team), side);
}

talweg_status tw_collect_values(tw_team *team, const talweg_tensor *tensor, unsigned role,
                                float *values)
{
    const size_t total = tw_whole_size(tensor, role);
    if (!team || role < BINDABLE_ROLES)
        return tw_read_values(tensor, role, 0, total, values);
    for (size_t first = 0; first < total; first += CHUNK) {
        const tw_span chunk = {first, tw_min(total - first, CHUNK)};
        const tw_span mine = own_part(tensor, role, chunk);
        TW_TRY(tw_read_values(tensor, role, mine.begin, mine.count, team->scratch));
        TW_TRY(gather(team, tensor, role, chunk, 1, sizeof *values, team->scratch, values + first));
    }
    return TALWEG_OK;
}

talweg_status tw_spread_values(tw_team *team, const talweg_tensor *tensor, unsigned role,
                               const float *values)
{
    const size_t total = tw_whole_size(tensor, role);
    if (!team)
        return tw_write_values(tensor, role, 0, total, values);
    for (size_t first = 0; first < total; first += CHUNK) {
        const size_t count = tw_min(total - first, CHUNK);
        if (tw_leads(team))
            memcpy(team->scratch, values + first, count * sizeof *values);
        TW_TRY(tw_broadcast(team, team->scratch, count * sizeof *values));
        TW_TRY(tw_keep_values(tensor, role, first, count, team->scratch));
    }
    return TALWEG_OK;
}

talweg_status tw_spread_codes(tw_team *team, const talweg_tensor *tensor, unsigned role,
                              const talweg_tensor *unshared)
{
    const unsigned format = tensor->formats[role];
    const size_t total = tw_whole_size(tensor, role);
    char *side = scratch_side(team);
    for (size_t first = 0; first < total; first += CHUNK) {
        const size_t count = tw_min(total - first, CHUNK);
        if (tw_leads(team))
            TW_TRY(tw_read_stored(unshared, role, first, count, team->scratch, side));
        TW_TRY(tw_broadcast(team, team->scratch, count * tw_element_size(format)));
        if (tw_formats[format].side_bytes)
            TW_TRY(tw_broadcast(team, side, tw_side_bytes(format, count)));
        const tw_span own = tw_own_share(tensor, role),
                      kept = tw_overlap((tw_span){first, count}, own);
        const size_t skipped = kept.begin - first;
        if (kept.count > 0)
            TW_TRY(tw_write_stored(tensor, role, kept.begin - own.begin, kept.count,
                                   (char *)team->scratch + skipped * tw_element_size(format),
                                   side + tw_side_bytes(format, skipped)));
    }
    return TALWEG_OK;
}
