/* Sparse tensors. Their gradient is a list of entries, each a row's index and its values. Once the
 * entries are sorted, the first of each row sums its repeats and acts for them all. */

#define REPEATS_IN_RUN 64

typedef struct {
    uint row; /* the tensor's row count, for an index out of range */
    uint entry;
} Sorted;

/* Two lists of as many as the tensor has entries, of which the first ends up sorted. */
INLINE global Sorted *sorted_entries(const Tile *tile)
{
    return (global Sorted *)tile->scratch + tile->tensor.scratch;
}

/* A piece is one vector of one sorted entry. */
INLINE uint pieces_in_row(const Tile *tile)
{
    return divide_up(tile->tensor.row_length, WIDTH);
}

#define FOR_EACH_PIECE(piece, tile)                                                                \
    FOR_EACH_JOB (piece, tile, (tile)->tensor.entries * pieces_in_row(tile))

/* One row as a tensor of its own, with one entry as its gradient. */
INLINE Tile narrow_to(const Tile *table, Sorted at)
{
    Tile row = *table;
    row.is_row = true;
    const uint length = row.tensor.count = table->tensor.row_length;
    row.tensor.first = at.row * ((length + 15) / 16 * 16); /* for random bits */
    row.tensor.offsets[ROLE_PARAM] += at.row * length;
    row.tensor.offsets[SPACE_STATE] += at.row * length;
    row.tensor.offsets[ROLE_GRAD] += at.entry * length;
    return row;
}

typedef struct {
    Tile row;
    uint column;
    vec gradient;
} Piece;

/* False for a repeat, and for an index out of range. */
INLINE bool gather(Piece *out, const Tile *table, uint piece, bool clears)
{
    global const Sorted *sorted = sorted_entries(table);
    const uint first = piece / pieces_in_row(table), row = sorted[first].row;
    if (first > 0 && sorted[first - 1].row == row)
        return false;
    out->row = narrow_to(table, sorted[first]);
    out->column = (piece - first * pieces_in_row(table)) * WIDTH;
    /* A padding token can be named a million times, which one running sum would get 1% wrong. */
    vec run = 0, sum = 0, lost = 0;
    for (uint k = first; k < table->tensor.entries && sorted[k].row == row; k++) {
        const Tile repeat = narrow_to(table, sorted[k]);
        run += load(&repeat, ROLE_GRAD, out->column);
        if (clears)
            store_nearest(&repeat, ROLE_GRAD, out->column, 0);
        if ((k - first) % REPEATS_IN_RUN == REPEATS_IN_RUN - 1) {
            const vec term = run - lost, next = sum + term;
            lost = fits(next, FORMAT_F32) ? (next - sum) - term : (vec)0;
            sum = next;
            run = 0;
        }
    }
    out->gradient = sum + (run - lost);
    return row < table->tensor.row_count;
}

INLINE void clear_entries(const Tile *table)
{
    FOR_EACH_PIECE (piece, table) {
        const uint entry = piece / pieces_in_row(table);
        const Tile row = narrow_to(table, (Sorted){0, entry});
        store_nearest(&row, ROLE_GRAD, (piece - entry * pieces_in_row(table)) * WIDTH, 0);
    }
}
