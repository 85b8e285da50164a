/* One vector's way through a step: load, condition the gradient, apply the rule, constrain the
 * result, guard, store. */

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

INLINE void fetch_values_ahead(const Tile *tile, uint i)
{
    fetch_ahead(tile, ROLE_PARAM, i);
    fetch_ahead(tile, ROLE_MASTER, i);
    fetch_ahead(tile, ROLE_ITERATE, i);
    fetch_ahead(tile, ROLE_AVERAGE, i);
#define FETCH_SLOT(name, role, seeds) fetch_ahead(tile, role, i);
    EACH_SLOT(FETCH_SLOT)
}

/* Leaves out `param` under look-ahead, where a step only writes it. */
INLINE Values load_values(const Tile *tile, const Plan *plan, uint i)
{
    Values old;
    const bool looks_ahead = has(tile, ROLE_ITERATE) && plan->seeded & ROLE_BIT(ROLE_ITERATE);
    old.param = old.iterate = looks_ahead ? load(tile, ROLE_ITERATE, i) : load_param(tile, i);
    old.average = load_or(tile, plan, ROLE_AVERAGE, i, true, old.iterate);
#define LOAD_SLOT(name, role, seeds)                                                               \
    old.state.name = load_or(tile, plan, role, i, seeds, old.iterate);
    EACH_SLOT(LOAD_SLOT)
    return old;
}

INLINE void store_values(const Tile *tile, const Plan *plan, uint i, Values next)
{
    const Noise noise = noise_at(plan->random_key, tile->tensor.first + i);
    store_param(tile, i, next.param, noise);
    if (has(tile, ROLE_ITERATE))
        store_nearest(tile, ROLE_ITERATE, i, next.iterate);
    if (has(tile, ROLE_AVERAGE))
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

INLINE Values advance(const Tile *tile, const Plan *plan, Values old, vec g)
{
    Values next = old;
    const vec decayed = fma(-plan->decoupled_decay, old.iterate, old.iterate);
    const vec w = constrain(plan, rule_update(decayed, g, &next.state, plan->options, plan->step));
    next.param = next.iterate = w;
    if (has(tile, ROLE_ITERATE))
        next.param =
            confine(w + plan->lookahead * (w - old.iterate), plan->lower_bound, plan->upper_bound);
    if (has(tile, ROLE_AVERAGE))
        next.average =
            plan->average_share == 1 ? w : old.average + plan->average_share * (w - old.average);
    return next;
}

/* A quick test that raises a false alarm only for huge values: one sum of squares, which is finite
 * if all of them are far from their formats' limits. */
INLINE bool looks_sound(const Tile *tile, Values next, vec g)
{
    const float headroom = FORMAT_OF(ROLE_PARAM) == FORMAT_F16 ? 0x1p49F : 1;
    vec alarm = add_square(g * g, next.param * headroom);
    if (has(tile, ROLE_ITERATE))
        alarm = add_square(alarm, next.iterate * headroom);
    if (has(tile, ROLE_AVERAGE))
        alarm = add_square(alarm, next.average);
#define SCREEN_SLOT(name, role, seeds)                                                             \
    if (has(tile, role))                                                                           \
        alarm = add_square(alarm, next.state.name);
    EACH_SLOT(SCREEN_SLOT)
    return !any_of_four(~(FOLD_TO_4(float, PLUS, alarm) < INFINITY));
}

INLINE ivec can_store(const Tile *tile, Values next)
{
    ivec sound = fits(next.param, FORMAT_OF(ROLE_PARAM));
    if (has(tile, ROLE_ITERATE))
        sound &= fits(next.iterate, FORMAT_OF(ROLE_PARAM));
    if (has(tile, ROLE_AVERAGE))
        sound &= fits(next.average, FORMAT_F32);
#define CHECK_SLOT(name, role, seeds)                                                              \
    if (has(tile, role))                                                                           \
        sound &= fits(next.state.name, FORMAT_OF(role));
    EACH_SLOT(CHECK_SLOT)
    return sound;
}

INLINE Values choose_values(ivec take, Values next, Values old)
{
    next.param = take ? next.param : old.param;
    next.iterate = take ? next.iterate : old.iterate;
    next.average = take ? next.average : old.average;
#define CHOOSE_SLOT(name, role, seeds) next.state.name = take ? next.state.name : old.state.name;
    EACH_SLOT(CHOOSE_SLOT)
    return next;
}

/* Returns the number of elements held back. */
INLINE uint update_vector(const Tile *tile, const Plan *plan, uint i, vec gradient)
{
    Values old = load_values(tile, plan, i);
    const vec g = condition_gradient(plan, gradient, old.iterate);
    Values next = advance(tile, plan, old, g);

    uint held = 0;
    if (!USUALLY(all_lanes_live(tile, i) && looks_sound(tile, next, g))) {
        /* The gradient is checked too, since a sign or a comparison would hide its NaN. */
        const ivec sound = can_store(tile, next) & fits(g, FORMAT_F32);
        const ivec live = live_lanes(tile, i);
        held = count_lanes(live & ~sound);
        if (has(tile, ROLE_ITERATE))
            old.param = load_param(tile, i);
        next = choose_values(live & sound, next, old);
    }
    store_values(tile, plan, i, next);
    return held;
}

INLINE void report_held(global Ledger *ledger, const Tile *tile, uint held)
{
    if (held == 0)
        return;
    if (atomic_add(&ledger->held_low, held) > UINT_MAX - held)
        atomic_inc(&ledger->held_high);
    atomic_max(&ledger->held_tensor, tile->tensor.id + 1);
}
