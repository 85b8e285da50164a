/* One vector's way through a step: load, condition the gradient, apply the rule, constrain the
 * result, guard, store. */

#if !RULE_IS_SUPPLIED
#define supply(tile, i, g) 0
#endif

#if !SCHEDULE_FREE
INLINE Values advance(const Tile *tile, const Plan *plan, Values old, vec g)
{
    Values next = old;
    const vec decayed = fma(-plan->decoupled_decay, old.iterate, old.iterate);
    const vec w = constrain(plan, rule_update(decayed, g, &next.state, plan->options, plan->step));
    next.param = next.iterate = w;
    if (has(tile, ROLE_ITERATE) && plan->next.lead_rate != 0)
        next.param = w - plan->next.lead_rate * VELOCITY_OF(next.state);
    else if (has(tile, ROLE_ITERATE))
        next.param =
            confine(w + plan->lookahead * (w - old.iterate), plan->lower_bound, plan->upper_bound);
    if (has(tile, ROLE_AVERAGE))
        next.average = approach(old.average, w, plan->average_share, old.state._dither);
    return next;
}
#endif

/* A quick test that raises a false alarm only for huge values: one sum of squares, which is finite
 * if all of them are far from their formats' limits. */
INLINE bool looks_sound(const Tile *tile, Values next, vec g)
{
    const float headroom = FORMAT_OF(ROLE_PARAM) == FORMAT_F16 ? 0x1p49F : 1;
    vec alarm = g * g;
#define SCREEN_SLOT(name, role, is_copy)                                                           \
    if (has(tile, role))                                                                           \
        alarm = add_square(alarm, next.state.name);
    EACH_SLOT(SCREEN_SLOT)
    /* The weights are the last to be ready. */
    alarm = add_square(alarm, next.param * headroom);
    if (has(tile, ROLE_ITERATE))
        alarm = add_square(alarm, next.iterate * headroom);
    if (has(tile, ROLE_AVERAGE))
        alarm = add_square(alarm, next.average);
    return !any_lane(~(alarm < INFINITY));
}

INLINE ivec role_fits(uint role, vec x, vec param)
{
    return fits(IS_RELATIVE(role) ? x - param : x, FORMAT_OF(role));
}

INLINE ivec can_store(const Tile *tile, Values next)
{
    ivec sound = fits(next.param, FORMAT_OF(ROLE_PARAM));
    if (has(tile, ROLE_ITERATE))
        sound &= fits(next.iterate, FORMAT_OF(ROLE_PARAM)) &
                 role_fits(ROLE_ITERATE, next.iterate, next.param);
    if (has(tile, ROLE_AVERAGE))
        sound &= role_fits(ROLE_AVERAGE, next.average, next.param);
#define CHECK_SLOT(name, role, is_copy)                                                            \
    if (has(tile, role))                                                                           \
        sound &= role_fits(role, next.state.name, next.param);
    EACH_SLOT(CHECK_SLOT)
    return sound;
}

INLINE Values choose_values(ivec take, Values next, Values old)
{
    next.param = take ? next.param : old.param;
    next.iterate = take ? next.iterate : old.iterate;
    next.average = take ? next.average : old.average;
#define CHOOSE_SLOT(name, role, is_copy) next.state.name = take ? next.state.name : old.state.name;
    EACH_SLOT(CHOOSE_SLOT)
    return next;
}

/* Returns the number of elements held back. */
INLINE uint update_vector(const Tile *tile, const Plan *plan, uint i, vec gradient)
{
    Values old = load_values(tile, plan, i);
    const vec g = condition_gradient(plan, gradient, old.iterate);
    old.state.supplied = supply(tile, i, g);
    Values next = advance(tile, plan, old, g);

    uint held = 0;
    if (!USUALLY(all_lanes_live(tile, i) && looks_sound(tile, next, g))) {
        /* The gradient is checked too, since a sign or a comparison would hide its NaN. */
        const ivec sound = can_store(tile, next) & fits(g, FORMAT_F32);
        const ivec live = live_lanes(tile, i);
        held = count_lanes(live & ~sound);
        if (SCHEDULE_FREE)
            old.average = load_average(tile, plan, i, old);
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
