/* The step: one launch for all the tensors and groups of a bank. */

/* Rows that the mask leaves out cost no traffic, once every role holds values of its own. */
INLINE bool is_masked_out(const Tile *tile, const Plan *plan, uint i)
{
    return has(tile, ROLE_ROWS) && plan->seeded == plan->next.seeded &&
           !any_lane(live_lanes(tile, i));
}

kernel void update_bank(BANK_ARGUMENTS)
{
    OPEN_TILE()
    global const Settings *settings = &groups[tile.tensor.group];
    const bool zero_grad = settings->zero_grad;
    Plan plan;
    if (!begin_step(&plan, &tile, settings, before, after, ledger, launch)) {
        if (zero_grad)
            clear_gradient(&tile);
        return;
    }

    uint held = 0;
    FOR_EACH_VECTOR (i, &tile) {
        fetch_inputs_ahead(&tile, &plan, i);
        if (!SCHEDULE_FREE)
            fetch_ahead(&tile, ROLE_AVERAGE, i);
        if (!is_masked_out(&tile, &plan, i))
            held += update_vector(&tile, &plan, i, load(&tile, ROLE_GRAD, i));
        if (zero_grad)
            store_nearest(&tile, ROLE_GRAD, i, 0);
    }
    report_held(ledger, &tile, held);
}
