/* One vector's way through a step: load, condition the gradient, apply the rule, constrain the
 * result, guard, store. */
#pragma once

#include "step/values.cl"

/* A driver defines these before it includes this file, if it has its own. */
#ifndef PRECONDITION
#define PRECONDITION(state, tile, i, g)
#endif

#ifndef TALLY
#define TALLY(tally, plan, w, g, next)
#endif

#ifndef ADVANCE
#define ADVANCE tw_advance

/* Chen et al., 2025, arXiv 2510.12402. A move that is lost beside the weight still shows at 0. */
INLINE vec tw_decay_cautiously(const tw_plan *plan, vec before, vec after, vec g, State *old)
{
    const vec from_zero = rule_update((vec)0, g, old, plan->options, plan->step);
    const vec move = after != before ? after - before : from_zero;
    const ivec grows = before > 0 ? move > 0 : move < 0;
    return grows ? after : fma(-plan->cautious_decay, before, after);
}

/* Were AMD's compiler to optimise the rule before inlining it, the options could stay in memory. */
INLINE FLATTENED tw_values tw_advance(const tw_tile *tile, const tw_plan *plan, tw_values old,
                                      vec g)
{
    tw_values next = old;
    const vec decayed = fma(-plan->decoupled_decay, old.iterate, old.iterate);
    vec w = rule_update(decayed, g, &next.state, plan->options, plan->step);
    if (CAUTIOUS)
        w = tw_decay_cautiously(plan, decayed, w, g, &old.state);
    w = tw_constrain(plan, w);
    next.param = next.iterate = w;
    if (tw_has(tile, ROLE_ITERATE) && plan->lead_rate != 0)
        next.param = w - plan->lead_rate * next.state.FIRST_SLOT;
    else if (tw_has(tile, ROLE_ITERATE))
        next.param = tw_confine(w + plan->lookahead * (w - old.iterate), plan->lower_bound,
                                plan->upper_bound);
    if (STEPS_AVERAGE(tile))
        next.average = tw_approach(old.average, w, plan->average_share, old.state.tw_dither);
    return next;
}
#endif

INLINE ivec tw_has_wrong_sign(uint role, vec x)
{
    return UNPROVEN_SIGNS & ROLE_BIT(role) ? x < 0 : (ivec)0;
}

/* So that the square of a weight near the limit of f16 is infinite. */
INLINE vec tw_magnify_f16(vec weights)
{
    return FORMAT_OF(ROLE_PARAM) == FORMAT_F16 ? weights * 0x1p49F : weights;
}

/* A quick test that raises a false alarm only for huge values: one sum of squares, which is finite
 * if all of them are far from their formats' limits. `alarm` has the gradient's squares already,
 * and with the monitor, `weights` has the parameters'. */
INLINE bool tw_looks_finite(const tw_tile *tile, tw_values next, tw_sums alarm, tw_sums weights)
{
#define SCREEN_SLOT(name, role, is_copy)                                                           \
    if (tw_has(tile, role))                                                                        \
        alarm = tw_plus_squares(                                                                   \
            alarm, tw_has_wrong_sign(role, next.state.name) ? (vec)INFINITY : next.state.name);
    EACH_SLOT(SCREEN_SLOT)
    /* The weights are the last to be ready. */
    if (MONITORED && FORMAT_OF(ROLE_PARAM) != FORMAT_F16)
        alarm += weights;
    else
        alarm = tw_plus_squares(alarm, tw_magnify_f16(next.param));
    if (tw_has(tile, ROLE_ITERATE))
        alarm = tw_plus_squares(alarm, tw_magnify_f16(next.iterate));
    if (STEPS_AVERAGE(tile))
        alarm = tw_plus_squares(alarm, next.average);
    return GPU ? tw_sum_lanes(WIDEN(alarm)) < INFINITY : !tw_any_lane(~(WIDEN(alarm) < INFINITY));
}

INLINE ivec tw_role_fits(uint role, vec x, vec param)
{
    return tw_fits(IS_RELATIVE(role) ? x - param : x, FORMAT_OF(role)) &
           ~tw_has_wrong_sign(role, x);
}

INLINE ivec tw_can_store(const tw_tile *tile, tw_values next)
{
    ivec storable = tw_fits(next.param, FORMAT_OF(ROLE_PARAM));
    if (tw_has(tile, ROLE_ITERATE))
        storable &= tw_fits(next.iterate, FORMAT_OF(ROLE_PARAM)) &
                    tw_role_fits(ROLE_ITERATE, next.iterate, next.param);
    if (STEPS_AVERAGE(tile))
        storable &= tw_is_finite(next.average);
#define CHECK_SLOT(name, role, is_copy)                                                            \
    if (tw_has(tile, role))                                                                        \
        storable &= tw_role_fits(role, next.state.name, next.param);
    EACH_SLOT(CHECK_SLOT)
    return storable;
}

INLINE tw_values tw_choose_values(ivec take, tw_values next, tw_values old)
{
    next.param = take ? next.param : old.param;
    next.iterate = take ? next.iterate : old.iterate;
    next.average = take ? next.average : old.average;
#define CHOOSE_SLOT(name, role, is_copy) next.state.name = take ? next.state.name : old.state.name;
    EACH_SLOT(CHOOSE_SLOT)
    return next;
}

typedef struct {
    tw_values next; /* before the guard */
    vec g;          /* conditioned */
} tw_proposal;

INLINE tw_proposal tw_propose(const tw_tile *tile, const tw_plan *plan, uint i, tw_values old,
                              vec gradient)
{
    const vec g = tw_condition_gradient(plan, gradient, old.iterate);
    PRECONDITION(&old.state, tile, i, g);
    return (tw_proposal){ADVANCE(tile, plan, old, g), g};
}

/* Stores the lanes of a proposal that the guard lets through, and the old values in the others.
 * The monitor has observed the gradient. */
INLINE void tw_accept(const tw_tile *tile, const tw_plan *plan, uint i, tw_values old, vec gradient,
                      tw_proposal proposal, tw_tally *tally)
{
    tw_values next = proposal.next;
    vec g = proposal.g;
    tw_monitor *monitor = &tally->monitor;
    const tw_sums alarm =
        MONITORED && USUALLY(!plan->conditions) ? monitor->gradient : tw_plus_squares(-0.0F, g);
    const tw_sums weights = tw_plus_squares(monitor->weights, next.param);
    if (!USUALLY(tw_all_lanes_live(tile, i) && tw_looks_finite(tile, next, alarm, weights))) {
        if (MONITORED && !GPU) {
            volatile uint again = i; /* so that the usual path need not keep the old state */
            old = tw_load_values(tile, plan, again);
        }
        /* The gradient is checked too, since a sign or a comparison would hide its NaN. */
        const ivec storable = tw_can_store(tile, next) & tw_is_finite(g);
        const ivec live = tw_live_lanes(tile, i);
        tally->held += tw_count_lanes(live & ~storable);
        next = tw_choose_values(live & storable, next, old);
        if (STEPS_AVERAGE(tile) && tw_has(tile, ROLE_ROWS))
            next.average = live ? next.average : tw_idle_average(plan, old);
        g = live & storable ? g : (vec)0;
        tw_observe(&monitor->weights, tile, i, next.param);
        tw_observe(&monitor->update, tile, i, storable ? next.param - old.param : (vec)0);
    } else if (MONITORED) {
        monitor->weights = weights;
        monitor->update = tw_plus_squares(monitor->update, next.param - old.param);
    }
    TALLY(tally, plan, old.iterate, g, next);
    tw_store_values(tile, plan, i, next);
}

INLINE void tw_update_vector(const tw_tile *tile, const tw_plan *plan, uint i, vec gradient,
                             tw_tally *tally)
{
    tw_observe(&tally->monitor.gradient, tile, i, gradient);
    const tw_values old = tw_load_values(tile, plan, i);
    tw_accept(tile, plan, i, old, gradient, tw_propose(tile, plan, i, old, gradient), tally);
}

#if PENDING_ROLES
#define OPEN_PENDING_CODES(tile)                                                                   \
    local ushort16 pending_codes[PENDING_COUNT * TILE_SIZE / FORMAT_BLOCK];                        \
    (tile).pending_codes = (local ushort *)pending_codes;
#else
#define OPEN_PENDING_CODES(tile)
#endif

/* Once all of its vectors have been updated. */
INLINE void tw_complete_block(const tw_tile *tile, const tw_plan *plan, uint i)
{
    const tw_noise noise = tw_noise_of(tile, plan, i);
#define COMPLETE_SLOT(name, role, is_copy)                                                         \
    if (IS_PENDING(role) && tw_has(tile, role)) {                                                  \
        tw_address at = tw_target_of(tile, role, i, noise);                                        \
        at.completes = true;                                                                       \
        tw_store_as(FORMAT_OF(role), at, 0, 0);                                                    \
    }
    EACH_SLOT(COMPLETE_SLOT)
}

INLINE void tw_report_held(global tw_ledger *ledger, const tw_tile *tile, uint held)
{
    if (held == 0)
        return;
    if (atomic_add(&ledger->held_low, held) > UINT_MAX - held)
        atomic_inc(&ledger->held_high);
    atomic_max(&ledger->held_tensor, tile->tensor.id + 1);
}
