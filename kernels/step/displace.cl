/* Puts something else in the parameters' place for a while. Their bits wait in the stash, and
 * their master is left alone. */

INLINE void copy_bits(const Tile *tile, uint to, uint from, uint i)
{
    if (FORMAT_OF(ROLE_PARAM) == FORMAT_F32)
        store_32(tile, to, i, load_32(tile, from, i));
    else
        store_16(tile, to, i, load_16(tile, from, i));
}

INLINE void replace_param(const Tile *tile, uint i, ivec wanted, vec x)
{
    const ivec take = wanted & fits(x, FORMAT_OF(ROLE_PARAM));
    store_nearest(tile, ROLE_PARAM, i, take ? x : load(tile, ROLE_PARAM, i));
}

kernel void swap_in(BANK_ARGUMENTS)
{
    OPEN_TILE()
    if (!is_present(&tile, ROLE_PARAM))
        return;
    const uint seeded = before[tile.index].seeded;
    FOR_EACH_VECTOR (i, &tile) {
        copy_bits(&tile, ROLE_STASH, ROLE_PARAM, i);
        if (has(&tile, ROLE_AVERAGE) && seeded & ROLE_BIT(ROLE_AVERAGE))
            replace_param(&tile, i, -1, load(&tile, ROLE_AVERAGE, i));
        else if (has(&tile, ROLE_ITERATE) && seeded & ROLE_BIT(ROLE_ITERATE))
            replace_param(&tile, i, -1, load(&tile, ROLE_ITERATE, i));
    }
}

kernel void ascend(BANK_ARGUMENTS)
{
    OPEN_TILE()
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
            replace_param(&tile, i, live_lanes(&tile, i),
                          confine(load_param(&tile, i) + move, low, high));
        }
    if (settings->zero_grad)
        clear_gradient(&tile);
}

kernel void restore(BANK_ARGUMENTS)
{
    OPEN_TILE()
    if (is_present(&tile, ROLE_PARAM))
        FOR_EACH_VECTOR (i, &tile)
            copy_bits(&tile, ROLE_PARAM, ROLE_STASH, i);
}
