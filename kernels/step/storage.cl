/* A tile's roles as fp32 vectors, whatever their storage format. `role` is always a constant, so
 * each call compiles to the code of one format. */
#pragma once

#include "common/random.cl"
#include "formats/any.cl"
#include "step/tile.cl"

#define PREFETCH_BYTES 2048
#define IS_RELATIVE(role) ((RELATIVE_ROLES & ROLE_BIT(role)) != 0)
#define IS_PENDING(role) ((PENDING_ROLES & ROLE_BIT(role)) != 0)

INLINE bool tw_is_quantised(uint role)
{
    return tw_traits_of(FORMAT_OF(role)).block > 1;
}

INLINE ulong tw_place(const tw_tile *tile, uint role, uint i)
{
    const ulong first = tile->tensor.offsets[SPACE_OF(role)];
    /* A bank has under 2^31 elements, and a GPU has 32-bit registers. */
    return GPU && !IS_BOUND(role) ? (uint)first + i : first + i;
}

INLINE tw_address tw_address_of(const tw_tile *tile, uint role, uint i)
{
    tw_address at = {tile->roles[role], tw_place(tile, role, i), tile->state_capacity,
                     tw_lanes_at(tile, i), tw_is_unaligned(tile, role)};
    /* Added ahead of the loop, a buffer and its 64-bit offset take two registers and not four. */
    if (GPU && IS_BOUND(role)) {
        at.buffer += tw_code_bytes(tw_traits_of(FORMAT_OF(role)).bits, tw_place(tile, role, 0));
        at.element = i;
    }
    if (IS_PENDING(role))
        at.pending_code = tile->pending_codes +
                          popcount(PENDING_ROLES & (ROLE_BIT(role) - 1)) * TILE_SIZE +
                          (i - tile->first_pending);
    at.is_staged = tile->is_staged && tw_is_quantised(role);
    if (at.is_staged)
        at.stage = (svec *)(tile->stages + (role - ROLE_SLOT) * STRETCH +
                            ((size_t)i - tile->first_pending));
    return at;
}

/* A CPU's window of instructions spans too few turns of a step's loop to keep memory busy. */
INLINE void tw_fetch_ahead(const tw_tile *tile, uint role, uint i)
{
#if HAS_CACHE_HINTS
    const ulong byte = tw_code_bytes(tw_traits_of(FORMAT_OF(role)).bits, tw_place(tile, role, i));
    const uint ahead = tile->is_row ? 0 : PREFETCH_BYTES; /* a row's caller looks ahead itself */
    if (tw_has(tile, role) && !(tile->is_staged && tw_is_quantised(role)))
        __builtin_prefetch(tile->roles[role] + byte + ahead);
#endif
}

INLINE vec tw_load(const tw_tile *tile, uint role, uint i)
{
    return tw_load_as(FORMAT_OF(role), tw_address_of(tile, role, i));
}

/* An address to store at. */
INLINE tw_address tw_target_of(const tw_tile *tile, uint role, uint i, tw_noise noise)
{
    tw_address at = tw_address_of(tile, role, i);
    /* These keys, and the streams of tw_random_bits, must stay for checkpoints to resume alike. */
    at.key = noise.key + (role + 1) * GOLDEN;
    return at;
}

/* Rounds at random, so that changes below the format's precision still add up. */
INLINE void tw_store(const tw_tile *tile, uint role, uint i, vec x, tw_noise noise)
{
    /* 4-bit slots share their random bits, which leaves each of them unbiased. */
    const uint stream = tw_traits_of(FORMAT_OF(role)).bits == 4 ? ROLE_SLOT : role;
    tw_store_as(FORMAT_OF(role), tw_target_of(tile, role, i, noise), x,
                tw_random_bits(noise, stream));
}

/* For a role that has the format of parameters or gradients. */
INLINE void tw_store_nearest(const tw_tile *tile, uint role, uint i, vec x)
{
    if (FORMAT_OF(role) == FORMAT_F32)
        tw_store_32(tw_address_of(tile, role, i), as_uvec(x));
    else
        tw_store_16(tw_address_of(tile, role, i),
                    FORMAT_OF(role) == FORMAT_BF16 ? tw_to_bf16(x) : tw_to_f16(x));
}

/* For an fp32 role that is only written: a CPU would first read each line into its cache. */
INLINE void tw_store_past_cache(const tw_tile *tile, uint role, uint i, vec x)
{
#if HAS_CACHE_HINTS
    __builtin_nontemporal_store(
        x, (global vec *)((global float *)tile->roles[role] + tw_place(tile, role, i)));
#else
    tw_store_nearest(tile, role, i, x);
#endif
}

/* The parameters, with whatever precision their master adds. */
INLINE vec tw_with_master(const tw_tile *tile, uint i, vec visible)
{
    if (!tw_has(tile, ROLE_MASTER))
        return visible;
    if (FORMAT_OF(ROLE_MASTER) == FORMAT_LOW_HALF)
        return tw_join_halves(visible, tw_load_16(tw_address_of(tile, ROLE_MASTER, i)));
    /* Where the two disagree, the caller has overwritten the parameter. */
    const vec master = tw_load(tile, ROLE_MASTER, i);
    return tw_from_f16(tw_to_f16(master)) == visible ? master : visible;
}

INLINE vec tw_load_param(const tw_tile *tile, uint i)
{
    return tw_with_master(tile, i, tw_load(tile, ROLE_PARAM, i));
}

/* An average that lags, as it is once it has gone that share of the way to the weights. */
INLINE vec tw_catch_up(vec average, vec weights, float lag)
{
    const vec next = lag == 1 ? weights : fma(lag, weights - average, average);
    return tw_is_finite(next) ? next : average;
}

INLINE bool tw_keeps_fp32(const tw_tile *tile)
{
    return FORMAT_OF(ROLE_PARAM) == FORMAT_F32 || tw_has(tile, ROLE_MASTER);
}

/* What tw_load_param will give after tw_store_param. */
INLINE vec tw_param_as_stored(const tw_tile *tile, vec x, tw_noise noise)
{
    if (tw_keeps_fp32(tile))
        return x;
    const uvec bits = tw_random_bits(noise, ROLE_PARAM);
    return FORMAT_OF(ROLE_PARAM) == FORMAT_BF16 ? tw_from_bf16(tw_to_bf16_randomly(x, bits))
                                                : tw_from_f16(tw_to_f16_randomly(x, bits));
}

INLINE void tw_store_param(const tw_tile *tile, uint i, vec x, tw_noise noise)
{
    if (!tw_has(tile, ROLE_MASTER)) {
        tw_store(tile, ROLE_PARAM, i, x, noise);
        return;
    }
    tw_store_nearest(tile, ROLE_PARAM, i, x);
    if (FORMAT_OF(ROLE_MASTER) == FORMAT_LOW_HALF)
        tw_store_16(tw_address_of(tile, ROLE_MASTER, i), tw_low_half(x));
    else
        tw_store_nearest(tile, ROLE_MASTER, i, x);
}

INLINE void tw_clear_gradient(const tw_tile *tile)
{
    if (tw_is_present(tile, ROLE_GRAD))
        FOR_EACH_VECTOR (i, tile)
            tw_store_nearest(tile, ROLE_GRAD, i, 0);
}
