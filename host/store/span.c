#include "store/span.h"

#include <stdlib.h>

#include "base/number.h"
#include "store/format.h"
#include "store/values.h"

tw_span tw_own_span(const talweg_tensor *tensor, unsigned role)
{
    const unsigned space = SPACE_OF(role);
    return (tw_span){space == SPACE_STATE ? tensor->layout.span.begin : 0,
                     tw_space_size(tensor, space)};
}

talweg_status tw_fetch_codes(const talweg_tensor *tensor, unsigned role, tw_span chunk, void *codes,
                             void *side)
{
    const tw_span own = tw_own_span(tensor, role), held = tw_overlap(chunk, own);
    const size_t skipped = held.begin - chunk.begin;
    const unsigned format = tensor->layout.formats[role];
    if (held.count == 0)
        return TALWEG_OK;
    return tw_read_codes(tensor, role, held.begin - own.begin, held.count,
                         (char *)codes + tw_code_bytes(format, skipped),
                         (char *)side + tw_side_bytes(format, skipped));
}

talweg_status tw_keep_codes(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                            const void *codes, const void *side)
{
    const tw_span own = tw_own_span(tensor, role), kept = tw_overlap((tw_span){first, count}, own);
    if (kept.count == 0)
        return TALWEG_OK;
    const size_t skipped = kept.begin - first;
    return tw_write_codes(
        tensor, role, kept.begin - own.begin, kept.count,
        (const char *)codes + tw_code_bytes(tensor->layout.formats[role], skipped),
        side ? (const char *)side + tw_side_bytes(tensor->layout.formats[role], skipped) : NULL);
}

talweg_status tw_reach_chunk(tw_reached *out, const talweg_tensor *tensor, unsigned role,
                             tw_span chunk)
{
    const tw_span own = tw_own_span(tensor, role);
    *out = (tw_reached){0};
    return tw_overlap(chunk, own).count == chunk.count
               ? tw_reach_codes(out, tensor, role, chunk.begin - own.begin)
               : TALWEG_OK;
}

/* A parameter rounds differently beside a master, so every process must split it. */
static talweg_status keep_master(const talweg_tensor *tensor, size_t first, size_t count,
                                 const float *values)
{
    uint32_t *master = malloc(count * (sizeof *master + sizeof(uint16_t)) + 1);
    if (!master)
        return TW_OUT_OF_MEMORY();
    tw_split(tensor->layout.formats[ROLE_MASTER], master + count, master, values, count);
    talweg_status status = tw_write_codes(tensor, ROLE_PARAM, first, count, master + count, NULL);
    if (status == TALWEG_OK)
        status = tw_keep_codes(tensor, ROLE_MASTER, first, count, master, NULL);
    free(master);
    return status;
}

talweg_status tw_keep_values(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                             const float *values)
{
    if (role == ROLE_MASTER && tensor->layout.partitioned)
        return keep_master(tensor, first, count, values);
    const tw_span own = tw_own_span(tensor, role), kept = tw_overlap((tw_span){first, count}, own);
    if (kept.count == 0)
        return TALWEG_OK;
    return tw_write_values(tensor, role, kept.begin - own.begin, kept.count,
                           values + (kept.begin - first));
}
