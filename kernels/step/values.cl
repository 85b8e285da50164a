/* One vector's values on their way to the rule and back. */
#pragma once

#include "step/shared_plan.cl"

#include "norms/monitor.cl"

typedef struct {
    vec param, iterate, average;
    State state;
} tw_values;

/* What a work-item adds up on its way. */
typedef struct {
    uint held;
    float first, second; /* the driver's */
    tw_monitor monitor;
} tw_tally;

/* A copy of the weights reads as the iterate until a step has stored it, and so does an element of
 * a new row, which is NaN. A relative copy is stored as its offset from the parameter, so that it
 * follows whatever the caller writes there. */
INLINE vec tw_resolve_copy(const tw_plan *plan, uint role, vec stored, tw_values old)
{
    if (!(plan->initialised & ROLE_BIT(role)))
        return old.iterate;
    if (IS_RELATIVE(role))
        return old.param + stored;
    return stored == stored ? stored : old.iterate;
}

/* iterate - param, from the velocity. Adding and subtracting param rounds it as a save and a load
 * would. */
INLINE vec tw_lead_of(tw_values at, float lead_rate)
{
    return (at.param + lead_rate * at.state.FIRST_SLOT) - at.param;
}

INLINE void tw_fetch_inputs_ahead(const tw_tile *tile, const tw_plan *plan, uint i)
{
    tw_fetch_ahead(tile, ROLE_GRAD, i);
    tw_fetch_ahead(tile, ROLE_PARAM, i);
    tw_fetch_ahead(tile, ROLE_MASTER, i);
    if (plan->last_lead_rate == 0)
        tw_fetch_ahead(tile, ROLE_ITERATE, i);
#define FETCH_SLOT(name, role, is_copy) tw_fetch_ahead(tile, role, i);
    EACH_SLOT(FETCH_SLOT)
}

INLINE tw_values tw_load_values(const tw_tile *tile, const tw_plan *plan, uint i)
{
    tw_values old;
    old.param = old.iterate = tw_load_param(tile, i);
#define LOAD_SLOT(name, role, is_copy)                                                             \
    old.state.name = tw_has(tile, role) ? tw_load(tile, role, i) : 0;
    EACH_SLOT(LOAD_SLOT)
    old.state.tw_preconditioned = old.state.tw_mean = old.state.tw_mean_square = 0;
    old.state.tw_dither = tw_dither_at(tw_noise_of(tile, plan, i));
    if (tw_has(tile, ROLE_ITERATE) && plan->initialised & ROLE_BIT(ROLE_ITERATE))
        old.iterate += plan->last_lead_rate != 0 ? tw_lead_of(old, plan->last_lead_rate)
                                                 : tw_load(tile, ROLE_ITERATE, i);
#define RESOLVE_SLOT(name, role, is_copy)                                                          \
    if (is_copy && tw_has(tile, role))                                                             \
        old.state.name = tw_resolve_copy(plan, role, old.state.name, old);
    EACH_SLOT(RESOLVE_SLOT)
    old.average = 0;
    if (STEPS_AVERAGE(tile))
        old.average = tw_resolve_copy(plan, ROLE_AVERAGE, tw_load(tile, ROLE_AVERAGE, i), old);
    if (STEPS_AVERAGE(tile) && plan->average_lag != 0)
        old.average = tw_catch_up(old.average, old.iterate, plan->average_lag);
    return old;
}

/* The average after a step in which the weights stay as they are. */
INLINE vec tw_idle_average(const tw_plan *plan, tw_values old)
{
    const vec next =
        tw_approach(old.average, old.iterate, plan->average_share, old.state.tw_dither);
    return tw_is_finite(next) ? next : old.average;
}

INLINE void tw_idle_vector(const tw_tile *tile, const tw_plan *plan, uint i)
{
    if (STEPS_AVERAGE(tile) && (plan->average_share != 0 || plan->average_lag != 0))
        tw_store_nearest(tile, ROLE_AVERAGE, i,
                         tw_idle_average(plan, tw_load_values(tile, plan, i)));
}

INLINE void tw_store_values(const tw_tile *tile, const tw_plan *plan, uint i, tw_values next)
{
    const tw_noise noise = tw_noise_of(tile, plan, i);
    tw_store_param(tile, i, next.param, noise);
    const vec param = tw_param_as_stored(tile, next.param, noise);
    if (tw_has(tile, ROLE_ITERATE) && plan->lead_rate != 0)
        tw_store_past_cache(tile, ROLE_ITERATE, i, tw_lead_of(next, plan->lead_rate));
    else if (tw_has(tile, ROLE_ITERATE))
        tw_store_nearest(tile, ROLE_ITERATE, i, next.iterate - param);
    if (STEPS_AVERAGE(tile))
        tw_store_nearest(tile, ROLE_AVERAGE, i, next.average);
#define STORE_SLOT(name, role, is_copy)                                                            \
    if (tw_has(tile, role))                                                                        \
        tw_store(tile, role, i, IS_RELATIVE(role) ? next.state.name - param : next.state.name,     \
                 noise);
    EACH_SLOT(STORE_SLOT)
}

INLINE vec tw_condition_gradient(const tw_plan *plan, vec g, vec w)
{
    if (USUALLY(!plan->conditions))
        return g;
    const float clip_value = RARE_FIELD(plan, clip_value);
    g = tw_confine(g * RARE_FIELD(plan, factors[0]) * RARE_FIELD(plan, factors[1]), -clip_value,
                   clip_value);
    return g + RARE_FIELD(plan, coupled_decay) * w;
}

INLINE vec tw_constrain(const tw_plan *plan, vec w)
{
    if (USUALLY(!plan->constrains))
        return w;
    const float threshold = RARE_FIELD(plan, threshold);
    w -= tw_confine(w, -threshold, threshold);
    return tw_confine(w, RARE_FIELD(plan, lower_bound), RARE_FIELD(plan, upper_bound));
}

/* For sums over a tensor: an element that the guard will hold back must not spoil the others. */
INLINE vec tw_only_finite(const tw_tile *tile, uint i, vec x)
{
    x = tw_only_live(tile, i, x);
    return tw_is_finite(x) ? x : (vec)0;
}
