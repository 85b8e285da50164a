/* Sums the tiles' squares in fixed point, 38 bits below the largest term, so that their order makes
 * no difference. A resumed run needs that: its tensors may lie in other banks than they did. */
#pragma once

#include "common/reduce.cl"
#include "common/rounds.h"

/* Every work-item gets the sum over the work-group, or else the maximum. */
INLINE ulong4 tw_join_group(ulong4 mine, bool adds, local ulong4 *scratch)
{
#if GROUP_SIZE > 1
    REDUCE_GROUP(ulong4, mine, scratch, get_local_size(0), adds ? a + b : max(a, b));
    barrier(CLK_LOCAL_MEM_FENCE);
    mine = scratch[0];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    return mine;
}

/* Without the sign these are ordered like the numbers, with NaN on top. 0 past the last. */
INLINE ulong4 tw_bits_of(global const float4 *partials, uint count, uint index)
{
    return index < count ? convert_ulong4(as_uint4(partials[index]) & 0x7fffffffU) : (ulong4)0;
}

/* The work-groups of a launch take turns. */
#define FOR_EACH_PARTIAL(first, count)                                                             \
    for (uint first = get_group_id(0) * get_local_size(0); first < (count);                        \
         first += get_global_size(0))

INLINE ulong4 tw_largest_term(global const float4 *partials, uint count, local ulong4 *scratch)
{
    ulong4 largest = 0;
    FOR_EACH_PARTIAL(first, count)
    largest = max(largest, tw_bits_of(partials, count, first + get_local_id(0)));
    return tw_join_group(largest, false, scratch);
}

INLINE ulong4 tw_sum_terms(global const float4 *partials, uint count, ulong4 largest,
                           local ulong4 *scratch)
{
    ulong4 sum = 0;
    FOR_EACH_PARTIAL(first, count)
    {
        const ulong4 bits = tw_bits_of(partials, count, first + get_local_id(0));
        const ulong4 mantissa = (bits & 0x7fffff) | min(bits >> 23, (ulong4)1) << 23;
        sum += mantissa << 15 >> min((largest >> 23) - (bits >> 23), (ulong4)63);
    }
    return tw_join_group(sum, true, scratch);
}

INLINE ulong4 tw_load_scales(global const uint *scales)
{
    return convert_ulong4(vload4(0, scales));
}

/* Too many terms for one work-group go through these two kernels, into the ledger. */
kernel void tw_find_largest(global const float4 *partials, uint count, global tw_ledger *ledger)
{
    local ulong4 scratch[GROUP_SIZE];
    const ulong4 largest = tw_largest_term(partials, count, scratch);
    if (get_local_id(0) != 0)
        return;
    atomic_max(&ledger->total.largest[0], largest.x);
    atomic_max(&ledger->total.largest[1], largest.y);
    atomic_max(&ledger->total.largest[2], largest.z);
}

INLINE void tw_add_to_total(global tw_total *total, uint scale, ulong term)
{
    const uint carry = atomic_add(&total->low[scale], (uint)term) > UINT_MAX - (uint)term;
    atomic_add(&total->high[scale], (uint)(term >> 32) + carry);
}

kernel void tw_add_terms(global const float4 *partials, uint count, global tw_ledger *ledger)
{
    local ulong4 scratch[GROUP_SIZE];
    const ulong4 sum =
        tw_sum_terms(partials, count, tw_load_scales(ledger->total.largest), scratch);
    if (get_local_id(0) != 0)
        return;
    tw_add_to_total(&ledger->total, 0, sum.x);
    tw_add_to_total(&ledger->total, 1, sum.y);
    tw_add_to_total(&ledger->total, 2, sum.z);
}

/* By one work-group: of `count` terms, or if there are none, of those in the ledger. */
INLINE float4 tw_total_of(global const float4 *partials, uint count, global const tw_ledger *ledger,
                          local ulong4 *scratch)
{
    ulong4 largest = tw_largest_term(partials, count, scratch);
    ulong4 sum = tw_sum_terms(partials, count, largest, scratch);
    if (count == 0) {
        largest = tw_load_scales(ledger->total.largest);
        sum = tw_load_scales(ledger->total.high) << 32 | tw_load_scales(ledger->total.low);
    }
    const float4 term = as_float4(convert_uint4(largest));
    const float4 unit = as_float4(convert_uint4(largest >> 23 << 23));
    return isfinite(term) ? convert_float4(sum) * 0x1p-38F * unit : term;
}
