/* The step over the rows that a sparse gradient names. */

#define PREFETCH_PIECES 8

/* The rows of a long table are in no cache, and a CPU would wait for them one by one. */
INLINE void fetch_piece_ahead(const Tile *table, const Plan *plan, uint piece)
{
#if HAS_CACHE_HINTS
    const uint later = piece + PREFETCH_PIECES, entry = later / pieces_in_row(table);
    if (entry < table->tensor.entries) {
        const Tile row = narrow_to(table, sorted_entries(table)[entry]);
        fetch_inputs_ahead(&row, plan, later % pieces_in_row(table) * WIDTH);
    }
#endif
}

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
        fetch_piece_ahead(&tile, &plan, piece);
        Piece at;
        if (gather(&at, &tile, piece, settings->zero_grad))
            held += update_vector(&at.row, &plan, at.column, at.gradient);
    }
    report_held(ledger, &tile, held);
}
