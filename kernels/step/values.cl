/* One vector's values on their way to the rule and back. */

typedef struct {
    vec param, iterate, average;
    State state;
} Values;

/* A copy of the weights reads as the iterate until a step has stored it, and so does an element of
 * a new row, which is NaN. A relative copy is stored as its offset from the parameter, so that it
 * follows whatever the caller writes there. */
INLINE vec resolve_copy(const Plan *plan, uint role, vec stored, Values old)
{
    if (!(plan->seeded & ROLE_BIT(role)))
        return old.iterate;
    if (IS_RELATIVE(role))
        return old.param + stored;
    return stored == stored ? stored : old.iterate;
}

INLINE vec load_average(const Tile *tile, const Plan *plan, uint i, Values old)
{
    return resolve_copy(plan, ROLE_AVERAGE, load(tile, ROLE_AVERAGE, i), old);
}

/* The iterate's offset, rounded as a checkpoint would round it. */
INLINE vec lead_of(Values at, float lead_rate)
{
    return (at.param + lead_rate * VELOCITY_OF(at.state)) - at.param;
}

INLINE void fetch_inputs_ahead(const Tile *tile, const Plan *plan, uint i)
{
    fetch_ahead(tile, ROLE_GRAD, i);
    fetch_ahead(tile, ROLE_PARAM, i);
    fetch_ahead(tile, ROLE_MASTER, i);
    if (plan->last_lead_rate == 0)
        fetch_ahead(tile, ROLE_ITERATE, i);
#define FETCH_SLOT(name, role, is_copy) fetch_ahead(tile, role, i);
    EACH_SLOT(FETCH_SLOT)
}

/* Leaves out a schedule-free `average`, which a step only writes. */
INLINE Values load_values(const Tile *tile, const Plan *plan, uint i)
{
    Values old;
    old.param = old.iterate = load_param(tile, i);
#define LOAD_SLOT(name, role, is_copy) old.state.name = has(tile, role) ? load(tile, role, i) : 0;
    EACH_SLOT(LOAD_SLOT)
    old.state.supplied = 0;
    old.state._dither = dither_at(noise_at(plan->random_key, tile->tensor.first + i));
    if (has(tile, ROLE_ITERATE) && plan->seeded & ROLE_BIT(ROLE_ITERATE))
        old.iterate += plan->last_lead_rate != 0 ? lead_of(old, plan->last_lead_rate)
                                                 : load(tile, ROLE_ITERATE, i);
#define RESOLVE_SLOT(name, role, is_copy)                                                          \
    if (is_copy && has(tile, role))                                                                \
        old.state.name = resolve_copy(plan, role, old.state.name, old);
    EACH_SLOT(RESOLVE_SLOT)
    old.average = 0;
    if (!SCHEDULE_FREE && has(tile, ROLE_AVERAGE))
        old.average = load_average(tile, plan, i, old);
    return old;
}

INLINE void store_values(const Tile *tile, const Plan *plan, uint i, Values next)
{
    const Noise noise = noise_at(plan->random_key, tile->tensor.first + i);
    store_param(tile, i, next.param, noise);
    const vec param = param_as_stored(tile, next.param, noise);
    if (has(tile, ROLE_ITERATE) && plan->next.lead_rate != 0)
        store_past_cache(tile, ROLE_ITERATE, i, lead_of(next, plan->next.lead_rate));
    else if (has(tile, ROLE_ITERATE))
        store_nearest(tile, ROLE_ITERATE, i, next.iterate - param);
    if (SCHEDULE_FREE)
        store_past_cache(tile, ROLE_AVERAGE, i, next.average - param);
    else if (has(tile, ROLE_AVERAGE))
        store_nearest(tile, ROLE_AVERAGE, i, next.average);
#define STORE_SLOT(name, role, is_copy)                                                            \
    if (has(tile, role))                                                                           \
        store(tile, role, i, IS_RELATIVE(role) ? next.state.name - param : next.state.name, noise);
    EACH_SLOT(STORE_SLOT)
}

INLINE vec condition_gradient(const Plan *plan, vec g, vec w)
{
    if (USUALLY(!plan->conditions))
        return g;
    g = confine(g * plan->factors[0] * plan->factors[1], -plan->clip_value, plan->clip_value);
    return g + plan->coupled_decay * w;
}

INLINE vec constrain(const Plan *plan, vec w)
{
    if (USUALLY(!plan->constrains))
        return w;
    w -= confine(w, -plan->threshold, plan->threshold);
    return confine(w, plan->lower_bound, plan->upper_bound);
}

/* For sums over a tensor: an element that the guard will hold back must not spoil the others. */
INLINE vec only_sound(const Tile *tile, uint i, vec x)
{
    if (!USUALLY(all_lanes_live(tile, i)))
        x = live_lanes(tile, i) ? x : (vec)0;
    return fits(x, FORMAT_F32) ? x : (vec)0;
}
