/* Passes over a sparse gradient alone. */
#pragma once

#include "common/reduce.cl"
#include "step/sparse.cl"

/* Two tables with a number for each digit and work-item fill at most 16 KiB. */
#define DIGIT_BITS (GROUP_SIZE <= 8 ? 8 : 3)
#define DIGITS (1 << DIGIT_BITS)

INLINE void tw_group_barrier(void)
{
#if GROUP_SIZE > 1
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
#endif
}

INLINE uint tw_digit_of(tw_sorted entry, uint round)
{
    return entry.row >> round * DIGIT_BITS & (DIGITS - 1);
}

/* Where this work-item's first entry with each digit goes. */
INLINE void tw_find_places(local uint (*places)[GROUP_SIZE], local uint (*counts)[GROUP_SIZE])
{
    for (uint digit = 0, total = 0; digit < DIGITS; digit++) {
        uint mine = total;
        for (uint other = 0; other < get_local_size(0); other++) {
            mine += other < get_local_id(0) ? counts[digit][other] : 0;
            total += counts[digit][other];
        }
        places[digit][get_local_id(0)] = mine;
    }
}

/* Each work-item takes one stretch of the entries. All of them loop equally often, since PoCL
 * miscompiles barriers around a loop that only some enter. */
#define FOR_EACH_ENTRY(k, count)                                                                   \
    for (uint turns = (count + get_local_size(0) - 1) / get_local_size(0), turn = 0,               \
              k = get_local_id(0) * turns;                                                         \
         turn < turns; turn++, k++)                                                                \
        if (k < count)

/* The two lists take turns, so that the last round fills the first. */
INLINE global tw_sorted *tw_list_before(const tw_tile *tile, uint rounds_left)
{
    return tw_sorted_entries(tile) + rounds_left % 2 * tile->tensor.entries;
}

/* A radix sort by each tensor's first work-group. It is stable, so repeats keep their order. */
kernel void tw_sort_entries(BANK_ARGUMENTS)
{
    local uint counts[DIGITS][GROUP_SIZE], places[DIGITS][GROUP_SIZE];
    OPEN_TILE()
    const bool sorts = tile.number == tile.tensor.first_tile && !tile.tensor.rests;
    const uint item = get_local_id(0), count = sorts ? tile.tensor.entries : 0;
    const uint limit = tile.tensor.row_count;
    const uint rounds = sorts ? (32 - clz(limit) + DIGIT_BITS - 1) / DIGIT_BITS : 0;

    global const uint *indices =
        (global uint *)tile.roles[ROLE_ROWS] + tw_place(&tile, ROLE_ROWS, 0);
    FOR_EACH_ENTRY (k, count) {
        tw_list_before(&tile, rounds)[k] = (tw_sorted){min(indices[k], limit), k};
        if (indices[k] >= limit)
            atomic_max(&ledger->stray_tensor, tile.tensor.id + 1);
    }

    for (uint round = 0; round < rounds; round++) {
        global const tw_sorted *from = tw_list_before(&tile, rounds - round);
        global tw_sorted *to = tw_list_before(&tile, rounds - round - 1);
        for (uint digit = 0; digit < DIGITS; digit++)
            counts[digit][item] = 0;
        FOR_EACH_ENTRY (k, count)
            counts[tw_digit_of(from[k], round)][item]++;
        tw_group_barrier();
        tw_find_places(places, counts);
        FOR_EACH_ENTRY (k, count)
            to[places[tw_digit_of(from[k], round)][item]++] = from[k];
        tw_group_barrier();
    }
}

kernel void tw_measure(BANK_ARGUMENTS)
{
    local float4 sums[GROUP_SIZE];
    OPEN_TILE()
    if (tile.tensor.rests)
        tile.tensor.entries = 0;

    tw_squares squares = {(vec)0, (vec)0, (vec)0};
    FOR_EACH_ROW_VECTOR (job, &tile) {
        tw_row_vector at;
        if (tw_sum_repeats(&at, &tile, job, false))
            tw_add_squares(&squares, at.gradient);
    }
    const float4 sum = tw_sum_group(tw_total_squares(squares), sums);
    if (get_local_id(0) == 0)
        tw_leave_squares(&tile, launch, ledger, sum);
}

kernel void tw_zero_grad(BANK_ARGUMENTS)
{
    OPEN_TILE()
    tw_clear_entries(&tile);
}
