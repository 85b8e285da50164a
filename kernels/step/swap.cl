/* Puts something else in the parameters' place for a while. Their bits wait in the stash, and
 * their master is left alone. */
#pragma once

#include "step/storage.cl"

INLINE void tw_copy_bits(const tw_tile *tile, uint to, uint from, uint i)
{
    if (FORMAT_OF(ROLE_PARAM) == FORMAT_F32)
        tw_store_32(tw_address_of(tile, to, i), tw_load_32(tw_address_of(tile, from, i)));
    else
        tw_store_16(tw_address_of(tile, to, i), tw_load_16(tw_address_of(tile, from, i)));
}

INLINE vec tw_if_it_fits(ivec wanted, vec x, vec otherwise)
{
    return wanted & tw_fits(x, FORMAT_OF(ROLE_PARAM)) ? x : otherwise;
}

INLINE bool tw_holds(const tw_tile *tile, uint initialised, uint role)
{
    return tw_has(tile, role) && initialised & ROLE_BIT(role);
}

/* What one evaluates, where the parameters are `visible`: the average, or else the iterate. */
INLINE vec tw_to_evaluate(const tw_tile *tile, uint initialised, uint i, vec visible)
{
    const vec param = tw_with_master(tile, i, visible);
    if (tw_holds(tile, initialised, ROLE_AVERAGE))
        return tw_if_it_fits(-1, tw_load(tile, ROLE_AVERAGE, i), visible);
    if (tw_holds(tile, initialised, ROLE_ITERATE))
        return tw_if_it_fits(-1, param + tw_load(tile, ROLE_ITERATE, i), visible);
    return visible;
}

INLINE vec tw_rounded_to_param(vec x)
{
    if (FORMAT_OF(ROLE_PARAM) == FORMAT_F32)
        return x;
    return FORMAT_OF(ROLE_PARAM) == FORMAT_BF16 ? tw_from_bf16(tw_to_bf16(x))
                                                : tw_from_f16(tw_to_f16(x));
}

/* No step runs while the parameters are stashed, so `after` can hold the flag. */
INLINE void tw_clear_rewritten(const tw_tile *tile, global tw_progress *after)
{
    if (tw_leads_tensor(tile))
        after[tile->index].rewritten = false;
}

kernel void tw_swap_in(BANK_ARGUMENTS)
{
    OPEN_TILE()
    tw_clear_rewritten(&tile, after);
    if (!tw_is_present(&tile, ROLE_PARAM))
        return;
    const uint initialised = before[tile.index].initialised;
    FOR_EACH_VECTOR (i, &tile) {
        tw_copy_bits(&tile, ROLE_STASH, ROLE_PARAM, i);
        if (initialised & (ROLE_BIT(ROLE_AVERAGE) | ROLE_BIT(ROLE_ITERATE)))
            tw_store_nearest(&tile, ROLE_PARAM, i,
                             tw_to_evaluate(&tile, initialised, i, tw_load(&tile, ROLE_PARAM, i)));
    }
}

/* Flags the tensors whose parameters are no longer what tw_swap_in left there. Storing an offset
 * rounds it, so a point that comes from one may be a few ulp from that point as it was saved. */
kernel void tw_find_rewritten(BANK_ARGUMENTS)
{
    OPEN_TILE()
    if (!tw_is_present(&tile, ROLE_PARAM))
        return;
    const uint initialised = before[tile.index].initialised;
    const bool from_offset = tw_holds(&tile, initialised, ROLE_AVERAGE)
                                 ? DERIVES_AVERAGE
                                 : tw_holds(&tile, initialised, ROLE_ITERATE);
    ivec differs = 0;
    FOR_EACH_VECTOR (i, &tile) {
        const vec stashed = tw_load(&tile, ROLE_STASH, i), found = tw_load(&tile, ROLE_PARAM, i);
        const vec shown = tw_to_evaluate(&tile, initialised, i, stashed);
        const vec slack = from_offset ? 4 * FLT_EPSILON * fmax(fabs(stashed), fabs(shown)) : (vec)0;
        const ivec near = (found >= tw_rounded_to_param(shown - slack)) &
                          (found <= tw_rounded_to_param(shown + slack));
        differs |=
            ~near & (found != shown) & (shown == shown) & (LANES < (int)tw_lanes_at(&tile, i));
    }
    if (tw_any_lane(differs))
        atomic_or(&after[tile.index].rewritten, true);
}

kernel void tw_ascend(BANK_ARGUMENTS)
{
    OPEN_TILE()
    tw_clear_rewritten(&tile, after);
    global const tw_settings *settings = &groups[tile.tensor.group];
    const float uphill = settings->maximize ? -ledger->factors[0] : ledger->factors[0];
    const float scale = ledger->factors[1], low = settings->lower_bounds[FORMAT_OF(ROLE_PARAM)],
                high = settings->upper_bounds[FORMAT_OF(ROLE_PARAM)];
    if (tw_is_present(&tile, ROLE_PARAM))
        FOR_EACH_VECTOR (i, &tile) {
            tw_copy_bits(&tile, ROLE_STASH, ROLE_PARAM, i);
            if (tile.tensor.rests)
                continue;
            const vec move = tw_load(&tile, ROLE_GRAD, i) * uphill * scale;
            const vec moved = tw_confine(tw_load_param(&tile, i) + move, low, high);
            tw_store_nearest(
                &tile, ROLE_PARAM, i,
                tw_if_it_fits(tw_live_lanes(&tile, i), moved, tw_load(&tile, ROLE_PARAM, i)));
        }
    if (settings->zero_grad)
        tw_clear_gradient(&tile);
}

kernel void tw_restore(BANK_ARGUMENTS)
{
    OPEN_TILE()
    if (tw_is_present(&tile, ROLE_PARAM) && !after[tile.index].rewritten)
        FOR_EACH_VECTOR (i, &tile)
            tw_copy_bits(&tile, ROLE_PARAM, ROLE_STASH, i);
}
