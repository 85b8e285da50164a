/* Puts something else in the parameters' place for a while. Their bits wait in the stash, and
 * their master is left alone. */

INLINE void copy_bits(const Tile *tile, uint to, uint from, uint i)
{
    if (FORMAT_OF(ROLE_PARAM) == FORMAT_F32)
        store_32(tile, to, i, load_32(tile, from, i));
    else
        store_16(tile, to, i, load_16(tile, from, i));
}

INLINE vec if_it_fits(ivec wanted, vec x, vec otherwise)
{
    return wanted & fits(x, FORMAT_OF(ROLE_PARAM)) ? x : otherwise;
}

/* What one evaluates, where the parameters are `visible`: the average, or else the iterate. */
INLINE vec to_evaluate(const Tile *tile, uint seeded, uint i, vec visible)
{
    const vec param = with_master(tile, i, visible);
    if (has(tile, ROLE_AVERAGE) && seeded & ROLE_BIT(ROLE_AVERAGE)) {
        const vec stored = load(tile, ROLE_AVERAGE, i);
        return if_it_fits(-1, IS_RELATIVE(ROLE_AVERAGE) ? param + stored : stored, visible);
    }
    if (has(tile, ROLE_ITERATE) && seeded & ROLE_BIT(ROLE_ITERATE))
        return if_it_fits(-1, param + load(tile, ROLE_ITERATE, i), visible);
    return visible;
}

INLINE vec rounded_to_param(vec x)
{
    if (FORMAT_OF(ROLE_PARAM) == FORMAT_F32)
        return x;
    return FORMAT_OF(ROLE_PARAM) == FORMAT_BF16 ? from_bf16(to_bf16(x)) : from_f16(to_f16(x));
}

/* No step comes between a displacement and its end, so the spare progress is free for a flag. */
INLINE void begin_displacement(const Tile *tile, global Progress *after)
{
    if (leads_tensor(tile))
        after[tile->index].rewritten = false;
}

kernel void swap_in(BANK_ARGUMENTS)
{
    OPEN_TILE()
    begin_displacement(&tile, after);
    if (!is_present(&tile, ROLE_PARAM))
        return;
    const uint seeded = before[tile.index].seeded;
    FOR_EACH_VECTOR (i, &tile) {
        copy_bits(&tile, ROLE_STASH, ROLE_PARAM, i);
        if (seeded & (ROLE_BIT(ROLE_AVERAGE) | ROLE_BIT(ROLE_ITERATE)))
            store_nearest(&tile, ROLE_PARAM, i,
                          to_evaluate(&tile, seeded, i, load(&tile, ROLE_PARAM, i)));
    }
}

/* Flags the tensors whose parameters are no longer what swap_in left there. */
kernel void find_rewritten(BANK_ARGUMENTS)
{
    OPEN_TILE()
    if (!is_present(&tile, ROLE_PARAM))
        return;
    const uint seeded = before[tile.index].seeded;
    ivec differs = 0;
    FOR_EACH_VECTOR (i, &tile) {
        const vec shown =
            rounded_to_param(to_evaluate(&tile, seeded, i, load(&tile, ROLE_STASH, i)));
        const vec found = load(&tile, ROLE_PARAM, i);
        differs |= (found != shown) & (shown == shown) & (LANES < (int)lanes_at(&tile, i));
    }
    if (any_lane(differs))
        atomic_or(&after[tile.index].rewritten, true);
}

kernel void ascend(BANK_ARGUMENTS)
{
    OPEN_TILE()
    begin_displacement(&tile, after);
    global const Settings *settings = &groups[tile.tensor.group];
    const float uphill = settings->maximize ? -ledger->factors[0] : ledger->factors[0];
    const float scale = ledger->factors[1], low = settings->lower_bound,
                high = settings->upper_bound;
    if (is_present(&tile, ROLE_PARAM))
        FOR_EACH_VECTOR (i, &tile) {
            copy_bits(&tile, ROLE_STASH, ROLE_PARAM, i);
            if (tile.tensor.rests)
                continue;
            const vec move = load(&tile, ROLE_GRAD, i) * uphill * scale;
            const vec moved = confine(load_param(&tile, i) + move, low, high);
            store_nearest(&tile, ROLE_PARAM, i,
                          if_it_fits(live_lanes(&tile, i), moved, load(&tile, ROLE_PARAM, i)));
        }
    if (settings->zero_grad)
        clear_gradient(&tile);
}

kernel void restore(BANK_ARGUMENTS)
{
    OPEN_TILE()
    if (is_present(&tile, ROLE_PARAM) && !after[tile.index].rewritten)
        FOR_EACH_VECTOR (i, &tile)
            copy_bits(&tile, ROLE_PARAM, ROLE_STASH, i);
}
