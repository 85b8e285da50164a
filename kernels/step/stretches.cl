/* A CPU's way through quantised state. Decoding, the rule and coding make a chain too long for it
 * to overlap one vector with the next, so each gets a loop of its own over a stretch of the tile.
 */
#pragma once

#include "step/element.cl"

#if HAS_BLOCKS && HAS_CACHE_HINTS && WIDTH == FORMAT_BLOCK && GROUP_SIZE == 1
#include "formats/stretch.cl"

#define IS_STAGED(tile, role) (tw_is_quantised(role) && tw_has(tile, role))
#define STAGE_OF(role) (stages + ((role)-ROLE_SLOT) * (STRETCH / PAIR))

/* With AVX2 even the rule and the guard are too long a chain together. So a run of vectors goes
 * through the rule, and then through the guard. */
#define RUN (SPLITS_VECTORS ? 8 : 1)

/* Leaves out the fields of roles that the tensor lacks. */
INLINE void tw_copy_proposal(const tw_tile *tile, tw_proposal *to, const tw_proposal *from)
{
    to->g = from->g;
    to->next.param = from->next.param;
    if (tw_has(tile, ROLE_ITERATE))
        to->next.iterate = from->next.iterate;
    if (STEPS_AVERAGE(tile))
        to->next.average = from->next.average;
#define COPY_SLOT(name, role, is_copy)                                                             \
    if (tw_has(tile, role))                                                                        \
        to->next.state.name = from->next.state.name;
    EACH_SLOT(COPY_SLOT)
}

INLINE void tw_update_run(const tw_tile *tile, const tw_plan *plan, uint first, bool zero_grad,
                          tw_tally *tally)
{
    tw_proposal proposals[RUN];
    __builtin_assume(first < 1U << 31); /* so that addresses can advance by adding */
#pragma unroll 1
    for (uint i = first, k = 0; i < first + RUN * WIDTH; i += WIDTH, k++) {
        tw_fetch_inputs_ahead(tile, plan, i);
        if (STEPS_AVERAGE(tile))
            tw_fetch_ahead(tile, ROLE_AVERAGE, i);
        const vec gradient = tw_load(tile, ROLE_GRAD, i);
        tw_observe(&tally->monitor.gradient, tile, i, gradient);
        const tw_proposal proposal =
            tw_propose(tile, plan, i, tw_load_values(tile, plan, i), gradient);
        tw_copy_proposal(tile, &proposals[k], &proposal);
    }
#pragma unroll 1
    for (uint i = first, k = 0; i < first + RUN * WIDTH; i += WIDTH, k++) {
        /* The compiler moves these loads to the rare paths that need them. */
        const tw_values old = tw_load_values(tile, plan, i);
        tw_proposal proposal = {old};
        tw_copy_proposal(tile, &proposal, &proposals[k]);
        tw_accept(tile, plan, i, old, tw_load(tile, ROLE_GRAD, i), proposal, tally);
        if (zero_grad)
            tw_store_nearest(tile, ROLE_GRAD, i, 0);
    }
}

/* Steps all of the tile's whole stretches, and leaves the tile with the rest. */
INLINE void tw_update_stretches(tw_tile *tile, const tw_plan *plan, bool zero_grad, tw_tally *tally)
{
    if (BANK_ROLES & ROLE_BIT(ROLE_ROWS))
        return;
    tw_pair stages[SLOT_COUNT * STRETCH / PAIR];
    uint hashes[STRETCH / WIDTH];
    tw_tile staged = *tile;
    staged.hashes = hashes;
    staged.stages = (ushort *)stages;
    staged.is_staged = true;
    for (; tile->begin + STRETCH <= tile->end; tile->begin += STRETCH) {
        const uint first = staged.first_pending = tile->begin;
        __builtin_assume(first < 1U << 31);
        for (uint k = 0; k < STRETCH / WIDTH; k++)
            hashes[k] = tw_noise_of(tile, plan, first + k * WIDTH).hash;
#define DECODE_SLOT(name, role, is_copy)                                                           \
    if (IS_STAGED(tile, role))                                                                     \
        tw_decode_stretch(STAGE_OF(role),                                                          \
                          tw_with_traits(FORMAT_OF(role), tw_address_of(tile, role, first)));
        EACH_SLOT(DECODE_SLOT)
#pragma unroll 1
        for (uint i = first; i < tile->begin + STRETCH; i += RUN * WIDTH)
            tw_update_run(&staged, plan, i, zero_grad, tally);
        const tw_noise noise = tw_noise_of(tile, plan, first);
#define CODE_SLOT(name, role, is_copy)                                                             \
    if (IS_STAGED(tile, role))                                                                     \
        tw_code_stretch(tw_with_traits(FORMAT_OF(role), tw_target_of(tile, role, first, noise)),   \
                        STAGE_OF(role));
        EACH_SLOT(CODE_SLOT)
    }
}
#else
#define tw_update_stretches(tile, plan, zero_grad, tally)
#endif
