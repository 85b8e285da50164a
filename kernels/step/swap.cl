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

/* What a swap needs of a tensor's progress, read once ahead of the loop. */
typedef struct {
    uint points; /* of the iterate and the average, those that hold values of their own */
    float lag;
} tw_swap_plan;

INLINE tw_swap_plan tw_plan_swap(global const tw_progress *progress)
{
    return (tw_swap_plan){progress->initialised & (ROLE_BIT(ROLE_AVERAGE) | ROLE_BIT(ROLE_ITERATE)),
                          LAG_SHARE(progress->average_lag)};
}

INLINE bool tw_holds(const tw_tile *tile, tw_swap_plan plan, uint role)
{
    return tw_has(tile, role) && plan.points & ROLE_BIT(role);
}

/* What one evaluates, where the parameters are `visible`: the average, or else the iterate. */
INLINE vec tw_to_evaluate(const tw_tile *tile, tw_swap_plan plan, uint i, vec visible)
{
    const bool looks_ahead = tw_holds(tile, plan, ROLE_ITERATE);
    vec point = tw_with_master(tile, i, visible);
    if (looks_ahead)
        point += tw_load(tile, ROLE_ITERATE, i);
    if (!tw_holds(tile, plan, ROLE_AVERAGE))
        return looks_ahead ? tw_if_it_fits(-1, point, visible) : visible;
    const vec stored = tw_load(tile, ROLE_AVERAGE, i), average = stored == stored ? stored : point;
    return tw_if_it_fits(-1, plan.lag != 0 ? tw_catch_up(average, point, plan.lag) : average,
                         visible);
}

INLINE void tw_fetch_swap_ahead(const tw_tile *tile, uint i)
{
    tw_fetch_ahead(tile, ROLE_PARAM, i);
    tw_fetch_ahead(tile, ROLE_STASH, i);
    tw_fetch_ahead(tile, ROLE_AVERAGE, i);
}

kernel void tw_swap_in(BANK_ARGUMENTS)
{
    OPEN_TILE()
    /* No step runs while the parameters are stashed, so `after` can hold what is found. */
    if (tw_leads_tensor(&tile))
        after[tile.index].found = 0;
    if (!tw_is_present(&tile, ROLE_PARAM))
        return;
    const tw_swap_plan plan = tw_plan_swap(&before[tile.index]);
    FOR_EACH_VECTOR (i, &tile) {
        tw_fetch_swap_ahead(&tile, i);
        tw_copy_bits(&tile, ROLE_STASH, ROLE_PARAM, i);
        if (plan.points)
            tw_store_nearest(&tile, ROLE_PARAM, i,
                             tw_to_evaluate(&tile, plan, i, tw_load(&tile, ROLE_PARAM, i)));
    }
}

INLINE vec tw_rounded(vec x, uint format)
{
    if (format == FORMAT_F32)
        return x;
    return format == FORMAT_BF16 ? tw_from_bf16(tw_to_bf16(x)) : tw_from_f16(tw_to_f16(x));
}

/* Frameworks round a tie to even, where tw_to_bf16 rounds it away from zero. */
INLINE vec tw_cast(vec x, uint format)
{
    if (format != FORMAT_BF16)
        return tw_rounded(x, format);
    return as_vec((as_uvec(x) + 0x7FFF + (as_uvec(x) >> 16 & 1)) & 0xFFFF0000);
}

/* What is shown for `x`, after a cast to one format, then to another, and back to its own. */
INLINE vec tw_after_casts(vec x, uint first, uint second)
{
    const uint own = FORMAT_OF(ROLE_PARAM);
    return tw_cast(tw_cast(tw_cast(tw_rounded(x, own), first), second), own);
}

INLINE ivec tw_is_cast_of(vec found, vec x)
{
    return (found == tw_after_casts(x, FORMAT_F32, FORMAT_BF16)) |
           (found == tw_after_casts(x, FORMAT_F32, FORMAT_F16)) |
           (found == tw_after_casts(x, FORMAT_F16, FORMAT_BF16)) |
           (found == tw_after_casts(x, FORMAT_BF16, FORMAT_F16));
}

/* The elements that the caller has given new values. A model that was cast to 16 bits for its
 * evaluation has none. Storing an offset rounds it, so a point that comes from one may be a few ulp
 * from that point as it was saved. */
INLINE ivec tw_find_changes(vec found, vec stashed, vec shown, bool from_offset)
{
    const vec slack = from_offset ? 4 * FLT_EPSILON * fmax(fabs(stashed), fabs(shown)) : (vec)0;
    const vec low = shown - slack, high = shown + slack;
    const ivec is_near = (found >= tw_rounded(low, FORMAT_OF(ROLE_PARAM))) &
                         (found <= tw_rounded(high, FORMAT_OF(ROLE_PARAM)));
    const ivec differs = ~is_near & (found != shown) & (found != stashed) & (shown == shown);
    if (!tw_any_lane(differs))
        return differs;
    return differs & ~tw_is_cast_of(found, low) & ~tw_is_cast_of(found, high);
}

/* The changed elements keep their values, from which their master and every copy start again. */
INLINE void tw_keep_changes(const tw_tile *tile, uint i, ivec changed, vec found, vec stashed)
{
    tw_store_nearest(tile, ROLE_STASH, i, changed ? found : stashed);
    if (tw_has(tile, ROLE_MASTER) && FORMAT_OF(ROLE_MASTER) == FORMAT_LOW_HALF) {
        const tw_address master = tw_address_of(tile, ROLE_MASTER, i);
        const vec low_half = tw_from_bf16(tw_load_16(master)); /* bits, in the lanes' order */
        tw_store_16(master, tw_high_half(as_uvec(changed ? (vec)0 : low_half)));
    }
#pragma unroll
    for (uint role = ROLE_ITERATE; role < ROLE_COUNT; role++)
        if (COPY_ROLES & ROLE_BIT(role) && tw_has(tile, role)) {
            const vec start = IS_RELATIVE(role) ? (vec)0 : found;
            tw_store_nearest(tile, role, i, changed ? start : tw_load(tile, role, i));
        }
}

/* Running this twice does no harm, so a call that the driver has failed can be made again. */
kernel void tw_swap_out(BANK_ARGUMENTS)
{
    OPEN_TILE()
    if (!tw_is_present(&tile, ROLE_PARAM))
        return;
    const tw_swap_plan plan = tw_plan_swap(&before[tile.index]);
    const bool from_offset =
        tw_holds(&tile, plan, ROLE_AVERAGE) ? DERIVES_AVERAGE : tw_holds(&tile, plan, ROLE_ITERATE);
    uint findings = 0;
    FOR_EACH_VECTOR (i, &tile) {
        tw_fetch_swap_ahead(&tile, i);
        const vec stashed = tw_load(&tile, ROLE_STASH, i), found = tw_load(&tile, ROLE_PARAM, i);
        const vec shown = tw_to_evaluate(&tile, plan, i, stashed);
        if (!tw_any_lane(found != shown)) {
            findings |= FOUND_UNCHANGED;
            tw_copy_bits(&tile, ROLE_PARAM, ROLE_STASH, i);
            continue;
        }
        const ivec inside = LANES < (int)tw_lanes_at(&tile, i);
        const ivec changed = inside & tw_find_changes(found, stashed, shown, from_offset);
        if (tw_any_lane(inside & ~changed))
            findings |= FOUND_UNCHANGED;
        if (tw_any_lane(changed)) {
            findings |= FOUND_CHANGED;
            tw_keep_changes(&tile, i, changed, found, stashed);
        }
        tw_copy_bits(&tile, ROLE_PARAM, ROLE_STASH, i);
    }
    if (findings)
        atomic_or(&after[tile.index].found, findings);
}

kernel void tw_ascend(BANK_ARGUMENTS)
{
    OPEN_TILE()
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

/* Undoes an ascent. */
kernel void tw_restore(BANK_ARGUMENTS)
{
    OPEN_TILE()
    if (tw_is_present(&tile, ROLE_PARAM))
        FOR_EACH_VECTOR (i, &tile)
            tw_copy_bits(&tile, ROLE_PARAM, ROLE_STASH, i);
}
