/* One vector's values on their way to the rule and back. */

typedef struct {
    vec param, iterate, average;
    State state;
} Values;

/* A role that starts from the weights reads as them until a step has stored it. */
INLINE vec load_or(const Tile *tile, const Plan *plan, uint role, uint i, bool seeds, vec weights)
{
    if (!has(tile, role))
        return 0;
    return !seeds || plan->seeded & ROLE_BIT(role) ? load(tile, role, i) : weights;
}

INLINE void fetch_inputs_ahead(const Tile *tile, uint i)
{
    fetch_ahead(tile, ROLE_GRAD, i);
    fetch_ahead(tile, ROLE_PARAM, i);
    fetch_ahead(tile, ROLE_MASTER, i);
    fetch_ahead(tile, ROLE_ITERATE, i);
#define FETCH_SLOT(name, role, seeds) fetch_ahead(tile, role, i);
    EACH_SLOT(FETCH_SLOT)
}

/* Leaves out what a step only writes: `param` under look-ahead, and a schedule-free `average`. */
INLINE Values load_values(const Tile *tile, const Plan *plan, uint i)
{
    Values old;
    const bool looks_ahead = has(tile, ROLE_ITERATE) && plan->seeded & ROLE_BIT(ROLE_ITERATE);
    old.param = old.iterate = looks_ahead ? load(tile, ROLE_ITERATE, i) : load_param(tile, i);
    old.average = SCHEDULE_FREE ? 0 : load_or(tile, plan, ROLE_AVERAGE, i, true, old.iterate);
#define LOAD_SLOT(name, role, seeds)                                                               \
    old.state.name = load_or(tile, plan, role, i, seeds, old.iterate);
    EACH_SLOT(LOAD_SLOT)
    old.state.supplied = 0;
    return old;
}

/* Those two are needed only by an element that stays as it is. */
INLINE void load_the_rest(Values *old, const Tile *tile, const Plan *plan, uint i)
{
    if (has(tile, ROLE_ITERATE))
        old->param = load_param(tile, i);
    if (SCHEDULE_FREE)
        old->average = load_or(tile, plan, ROLE_AVERAGE, i, true, old->iterate);
}

INLINE void store_values(const Tile *tile, const Plan *plan, uint i, Values next)
{
    const Noise noise = noise_at(plan->random_key, tile->tensor.first + i);
    store_param(tile, i, next.param, noise);
    if (has(tile, ROLE_ITERATE))
        store_nearest(tile, ROLE_ITERATE, i, next.iterate);
    if (SCHEDULE_FREE)
        store_past_cache(tile, ROLE_AVERAGE, i, next.average);
    else if (has(tile, ROLE_AVERAGE))
        store_nearest(tile, ROLE_AVERAGE, i, next.average);
#define STORE_SLOT(name, role, seeds)                                                              \
    if (has(tile, role))                                                                           \
        store(tile, role, i, next.state.name, noise);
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
