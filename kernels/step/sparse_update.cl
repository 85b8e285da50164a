/* The step over the rows that a sparse gradient names. */

kernel void update_bank(BANK_ARGUMENTS)
{
    OPEN_TILE()
    global const Settings *settings = &groups[tile.tensor.group];
    Plan plan;
    if (!begin_step(&plan, &tile, settings, before, after, ledger, launch)) {
        if (settings->zero_grad)
            clear_entries(&tile);
        return;
    }

    uint held = 0;
    FOR_EACH_PIECE (piece, &tile) {
        Piece at;
        if (gather(&at, &tile, piece, settings->zero_grad))
            held += update_vector(&at.row, &plan, at.column, at.gradient);
    }
    report_held(ledger, &tile, held);
}
