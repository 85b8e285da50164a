/* Builds one role of a tensor out of rows of two others, for pruning, cloning and appending. */
#pragma once

#include "formats/any.cl"

/* A role of one tensor: its buffer, its first element there, and the buffer's capacity. */
#define ROLE_ARGUMENTS(name) global uchar *name, ulong name##_first, ulong name##_capacity

/* Each work-item fills one vector. Blocks straddle rows, so a format with blocks is coded afresh.
 */
kernel void tw_gather(ROLE_ARGUMENTS(to), ROLE_ARGUMENTS(old), ROLE_ARGUMENTS(fresh),
                      global const int *rows, uint row_length, uint count, uint size, uint format)
{
    const bool has_blocks = tw_traits_of(format).block > 1;
    const ulong first = get_global_id(0) * WIDTH;
    if (first >= count)
        return;
    vec block = 0;
    for (uint i = first; i < first + WIDTH && i < count; i++) {
        const int row = rows[i / row_length];
        global uchar *from = row < 0 ? fresh : old;
        const ulong element = (row < 0 ? fresh_first : old_first) +
                              (ulong)(row < 0 ? ~row : row) * row_length + i % row_length;
        if (has_blocks) {
            const tw_address at = {from, element / WIDTH * WIDTH,
                                   row < 0 ? fresh_capacity : old_capacity};
            const vec source =
                LANES == (int)(element % WIDTH) ? tw_load_as(format, at) : (vec)-0.0F;
            block = LANES == (int)(i - first) ? (vec)tw_sum_lanes(source) : block;
        } else if (size == 4) {
            ((global uint *)to)[to_first + i] = ((global uint *)from)[element];
        } else if (size == 2) {
            ((global ushort *)to)[to_first + i] = ((global ushort *)from)[element];
        } else {
            to[to_first + i] = from[element];
        }
    }
    if (has_blocks)
        tw_store_as(format, (tw_address){to, to_first + first, to_capacity}, block, 1U << 31);
}
