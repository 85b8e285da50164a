/* Builds one role of a tensor out of its old rows and new ones, for pruning, cloning and appending.
 * host/store/gather.h says how the rows are numbered. */
#pragma once

#include "formats/any.cl"

/* A role of one tensor: its buffer, its first element there, and the buffer's capacity. */
#define PLACE_ARGUMENTS(name) global uchar *name, ulong name##_first, ulong name##_capacity

INLINE uint tw_load_code(global const uchar *codes, ulong element, uint size)
{
    if (size == 4)
        return ((global const uint *)codes)[element];
    return size == 2 ? ((global const ushort *)codes)[element] : codes[element];
}

INLINE void tw_store_code(global uchar *codes, ulong element, uint size, uint code)
{
    if (size == 4)
        ((global uint *)codes)[element] = code;
    else if (size == 2)
        ((global ushort *)codes)[element] = code;
    else
        codes[element] = code;
}

INLINE float tw_load_one(uint format, global uchar *buffer, ulong element, ulong capacity)
{
    const tw_address at = {buffer, element / WIDTH * WIDTH, capacity};
    return tw_sum_lanes(LANES == (int)(element % WIDTH) ? tw_load_as(format, at) : (vec)-0.0F);
}

/* Each work-item fills one vector. Blocks straddle rows, so a format with blocks is coded afresh.
 * A clone with fresh state takes only the roles that are its weights. */
kernel void tw_gather(PLACE_ARGUMENTS(to), PLACE_ARGUMENTS(old), global const uchar *new_values,
                      global const int *rows, uint old_rows, uint is_weights, uint has_values,
                      uint fresh, uint row_length, uint count, uint size, uint format)
{
    const bool has_blocks = tw_traits_of(format).block > 1;
    const ulong first = get_global_id(0) * WIDTH;
    if (first >= count)
        return;
    vec block = 0;
    for (uint i = first; i < first + WIDTH && i < count; i++) {
        const int entry = rows[i / row_length];
        const uint row = entry < 0 ? ~entry : entry;
        const ulong element = (ulong)row * row_length + i % row_length;
        uint code = fresh;
        if (entry >= 0 || (is_weights && row < old_rows))
            code = has_blocks ? as_uint(tw_load_one(format, old, old_first + element, old_capacity))
                              : tw_load_code(old, old_first + element, size);
        else if (has_values)
            code = tw_load_code(new_values, element - (ulong)old_rows * row_length, size);
        if (has_blocks)
            block = LANES == (int)(i - first) ? (vec)as_float(code) : block;
        else
            tw_store_code(to, to_first + i, size, code);
    }
    tw_address at = {to, to_first + first, to_capacity};
    at.key = get_global_id(0);
    if (has_blocks)
        tw_store_as(format, at, block, 0);
}
