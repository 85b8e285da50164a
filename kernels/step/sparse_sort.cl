/* Sorts a sparse gradient's entries by row. Repeats keep their order. */
#pragma once

#include "step/sparse.cl"

INLINE tw_sorted tw_entry_at(const tw_tile *tile, uint k)
{
    global const uint *indices =
        (global uint *)tile->roles[ROLE_ROWS] + tw_place(tile, ROLE_ROWS, 0);
    return (tw_sorted){min(indices[k], tile->tensor.row_count), k};
}

INLINE tw_sorted tw_checked_entry_at(const tw_tile *tile, uint k, global tw_ledger *ledger)
{
    const tw_sorted entry = tw_entry_at(tile, k);
    if (entry.row == tile->tensor.row_count)
        atomic_max(&ledger->stray_tensor, tile->tensor.id + 1);
    return entry;
}

/* The two lists take turns, so that the last round fills the first. */
INLINE global tw_sorted *tw_list_before(const tw_tile *tile, uint rounds_left)
{
    return tw_sorted_entries(tile) + rounds_left % 2 * tile->tensor.entries;
}

#if GROUP_SIZE > 1
INLINE bool tw_precedes(tw_sorted a, tw_sorted b)
{
    return upsample(a.row, a.entry) < upsample(b.row, b.entry);
}

/* How many of a sorted run precede `entry`. */
INLINE uint tw_rank_in(global const tw_sorted *run, uint count, tw_sorted entry)
{
    uint rank = 0;
    for (uint stride = 1U << (31 - clz(count)); stride > 0; stride /= 2)
        rank += rank + stride <= count && tw_precedes(run[rank + stride - 1], entry) ? stride : 0;
    return rank;
}

/* A merge sort, in which each entry finds its own place by counting those before it. */
kernel void tw_sort_entries(BANK_ARGUMENTS)
{
    OPEN_TENSOR()
    const uint count = tile.tensor.entries, rounds = tw_sort_rounds(count);
    if (tile.tensor.rests || launch.round >= rounds)
        return;
    global const tw_sorted *from = tw_list_before(&tile, rounds - launch.round);
    global tw_sorted *to = tw_list_before(&tile, rounds - launch.round - 1);
    ulong merged = FAN_IN;
    for (uint round = 0; round < launch.round; round++)
        merged *= MERGE_WAYS;
    const uint run = merged / MERGE_WAYS;

    FOR_EACH_JOB (k, &tile, count) {
        const tw_sorted entry = launch.round == 0 ? tw_checked_entry_at(&tile, k, ledger) : from[k];
        const uint first = k & ~(merged - 1), end = min(first + merged, (ulong)count);
        uint place = first;
        if (launch.round == 0)
            for (uint other = first; other < end; other++)
                place += tw_precedes(tw_entry_at(&tile, other), entry);
        else
            for (uint other = first; other < end; other += run)
                place += k - other < run ? k - other
                                         : tw_rank_in(from + other, min(run, end - other), entry);
        to[place] = entry;
    }
}
#else
#define DIGIT_BITS 8
#define DIGITS (1 << DIGIT_BITS)

/* A CPU has too few cores to make up for a merge sort's searches, so this is a radix sort. */
kernel void tw_sort_entries(BANK_ARGUMENTS)
{
    OPEN_TENSOR()
    const uint count = tile.tensor.rests ? 0 : tile.tensor.entries;
    const uint rounds = tw_divide_up(32 - clz(tile.tensor.row_count), DIGIT_BITS);
    for (uint k = 0; k < count; k++)
        tw_list_before(&tile, rounds)[k] = tw_checked_entry_at(&tile, k, ledger);

    local uint places[DIGITS];
    for (uint round = 0, shift = 0; round < rounds; round++, shift += DIGIT_BITS) {
        global const tw_sorted *from = tw_list_before(&tile, rounds - round);
        global tw_sorted *to = tw_list_before(&tile, rounds - round - 1);
        for (uint digit = 0; digit < DIGITS; digit++)
            places[digit] = 0;
        for (uint k = 0; k < count; k++)
            places[(from[k].row >> shift) % DIGITS]++;
        for (uint digit = 0, total = 0; digit < DIGITS; digit++) {
            total += places[digit];
            places[digit] = total - places[digit];
        }
        for (uint k = 0; k < count; k++)
            to[places[(from[k].row >> shift) % DIGITS]++] = from[k];
    }
}
#endif
