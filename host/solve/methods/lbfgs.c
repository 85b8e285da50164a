/* Limited-memory BFGS. The two-loop recursion runs on the host, on inner products alone, and
 * yields the direction as weights of the stored pairs. So the device reads the history twice an
 * iteration: once to update the products, and once to sum the direction.
 *
 * With bounds, it is the same method on the unknowns that no bound holds, and a projected search.
 */
#include <stdlib.h>

#include "solve/search.h"

static const talweg_option lbfgs_options[] = {
    {"history", TALWEG_INTEGER, 10, "[1, 100]", "the number of past steps that shape the next"},
    {"lower", TALWEG_NUMBER, -INFINITY, "[-inf, inf)", "a lower bound on every unknown"},
    {"upper", TALWEG_NUMBER, INFINITY, "(-inf, inf]", "an upper bound on every unknown"},
    {0},
};

/* The kernels' `ring`. */
typedef struct {
    cl_uint first_tile, slots, oldest, pairs;
} pair_ring;

/* The products of a pair, which the device holds as s / s_unit and y / y_unit. */
typedef struct {
    double s_unit, y_unit;
    double sg, yg;             /* with the current gradient */
    double sy[TW_MAX_HISTORY]; /* s with the y of each slot that is no older */
    double yy[TW_MAX_HISTORY];
} pair_products;

typedef struct {
    pair_ring ring;
    pair_products *products; /* by slot */
    tw_buffer *parts;        /* of the history, each with up to `part_tiles` tiles */
    size_t part_count, part_tiles;
    tw_buffer weights;
} lbfgs_state;

static size_t history_bytes_per_tile(const talweg_solver *solver)
{
    return 2 * (size_t)tw_solver_option(solver, "history") * solver->space.tile_bytes;
}

static talweg_status plan(uint64_t *bytes, const talweg_solver *solver)
{
    *bytes = solver->space.tiles * history_bytes_per_tile(solver);
    return TALWEG_OK;
}

static size_t tiles_in_part(const talweg_solver *solver, size_t part)
{
    const lbfgs_state *lbfgs = solver->state;
    return tw_min(lbfgs->part_tiles, solver->space.tiles - part * lbfgs->part_tiles);
}

static talweg_status create(talweg_solver *solver)
{
    lbfgs_state *lbfgs = solver->state;
    const tw_space *space = &solver->space;
    const size_t per_tile = history_bytes_per_tile(solver);
    lbfgs->ring.slots = (cl_uint)tw_solver_option(solver, "history");
    lbfgs->part_tiles = tw_max(space->device->info.max_allocation / per_tile, 1);
    const size_t part_count = tw_divide_up(space->tiles, lbfgs->part_tiles);
    lbfgs->products = calloc(lbfgs->ring.slots, sizeof *lbfgs->products);
    lbfgs->parts = calloc(part_count, sizeof *lbfgs->parts);
    if (!lbfgs->products || !lbfgs->parts)
        return TW_OUT_OF_MEMORY();
    lbfgs->part_count = part_count;
    for (size_t i = 0; i < part_count; i++)
        TW_TRY(
            tw_buffer_create(&lbfgs->parts[i], space->device, tiles_in_part(solver, i) * per_tile));
    return tw_buffer_create(&lbfgs->weights, space->device,
                            (2 * lbfgs->ring.slots + 1) * space->element_bytes);
}

static void destroy(talweg_solver *solver)
{
    lbfgs_state *lbfgs = solver->state;
    for (size_t i = 0; i < lbfgs->part_count; i++)
        tw_buffer_release(solver->space.device, &lbfgs->parts[i]);
    tw_buffer_release(solver->space.device, &lbfgs->weights);
    free(lbfgs->parts);
    free(lbfgs->products);
}

/* Age 0 is the oldest pair. */
static size_t slot_of(const lbfgs_state *lbfgs, size_t age)
{
    return (lbfgs->ring.oldest + age) % lbfgs->ring.slots;
}

/* The two loops. The first builds q = g - sum(alpha y), and the second adds to gamma q a multiple
 * of each s. The result is minus the direction. */
static void weigh_pairs(double *weights, const lbfgs_state *lbfgs)
{
    const size_t pairs = lbfgs->ring.pairs, newest = slot_of(lbfgs, pairs - 1);
    const pair_products *products = lbfgs->products;
    const double gamma = products[newest].sy[newest] / products[newest].yy[newest];
    double alpha[TW_MAX_HISTORY] = {0}, of_s[TW_MAX_HISTORY];

    for (size_t i = pairs; i-- > 0;) {
        const pair_products *pair = &products[slot_of(lbfgs, i)];
        double sq = pair->sg;
        for (size_t j = i + 1; j < pairs; j++)
            sq -= alpha[j] * pair->sy[slot_of(lbfgs, j)];
        alpha[i] = sq / pair->sy[slot_of(lbfgs, i)];
    }
    for (size_t i = 0; i < pairs; i++) {
        const size_t slot = slot_of(lbfgs, i);
        const pair_products *pair = &products[slot];
        double yq = pair->yg;
        for (size_t j = 0; j < pairs; j++)
            yq -= alpha[j] * pair->yy[slot_of(lbfgs, j)];
        double yr = gamma * yq;
        for (size_t j = 0; j < i; j++)
            yr += of_s[j] * products[slot_of(lbfgs, j)].sy[slot];
        of_s[i] = alpha[i] - yr / pair->sy[slot];
        weights[2 * i] = -of_s[i] * pair->s_unit;
        weights[2 * i + 1] = gamma * alpha[i] * pair->y_unit;
    }
    weights[2 * pairs] = -gamma;
}

static pair_ring ring_of_part(const lbfgs_state *lbfgs, size_t part)
{
    pair_ring ring = lbfgs->ring;
    ring.first_tile = (cl_uint)(part * lbfgs->part_tiles);
    return ring;
}

static talweg_status aim(talweg_solver *solver)
{
    const lbfgs_state *lbfgs = solver->state;
    const tw_space *space = &solver->space;
    const size_t count = 2 * lbfgs->ring.pairs + 1;
    double weights[2 * TW_MAX_HISTORY + 1], elements[TW_COUNT(weights)];
    weigh_pairs(weights, lbfgs);
    tw_space_encode(elements, space, weights, count);
    TW_TRY(
        tw_upload(space->device, lbfgs->weights.handle, 0, elements, count * space->element_bytes));

    for (size_t i = 0; i < lbfgs->part_count; i++) {
        const pair_ring ring = ring_of_part(lbfgs, i);
        TW_TRY(TW_LAUNCH(space, TW_BLEND_PAIRS, tiles_in_part(solver, i), TW_TILES(space),
                         TW_BUFFER(lbfgs->parts[i]), TW_ARGUMENT(ring), TW_BUFFER(lbfgs->weights),
                         TW_BUFFER(solver->direction), TW_BUFFER(solver->trial.x),
                         TW_BUFFER(solver->current.x), TW_BUFFER(solver->current.gradient),
                         TW_BOX(space)));
    }
    return tw_note_placement(solver, 1);
}

/* Makes the newest slot free, at the cost of the oldest pair once the ring is full. */
static pair_products *claim_slot(lbfgs_state *lbfgs, bool afresh)
{
    pair_ring *ring = &lbfgs->ring;
    if (afresh)
        ring->pairs = 1;
    else if (ring->pairs == ring->slots)
        ring->oldest = (ring->oldest + 1) % ring->slots;
    else
        ring->pairs++;
    return &lbfgs->products[slot_of(lbfgs, ring->pairs - 1)];
}

static talweg_status update_products(lbfgs_state *lbfgs, const tw_space *space)
{
    double rows[TW_MAX_HISTORY][4];
    TW_TRY(tw_space_collect(rows, space, lbfgs->ring.pairs, 4));
    const size_t slot = slot_of(lbfgs, lbfgs->ring.pairs - 1);
    pair_products *newest = &lbfgs->products[slot];
    for (size_t age = 0; age < lbfgs->ring.pairs; age++) {
        pair_products *pair = &lbfgs->products[slot_of(lbfgs, age)];
        const double with_s = pair->s_unit * newest->y_unit, with_y = pair->y_unit * newest->y_unit;
        pair->sy[slot] = rows[age][0] * with_s;
        pair->yy[slot] = newest->yy[slot_of(lbfgs, age)] = rows[age][1] * with_y;
        pair->sg = rows[age][2] * with_s;
        pair->yg = rows[age][3] * with_y;
    }
    return TALWEG_OK;
}

static talweg_status learn(talweg_solver *solver)
{
    lbfgs_state *lbfgs = solver->state;
    const tw_space *space = &solver->space;
    const tw_point *current = &solver->current, *old = &solver->trial;
    pair_products *newest = claim_slot(lbfgs, !solver->informed);
    newest->s_unit = tw_unit_of(current->distance);
    newest->y_unit = tw_unit_of(fmax(current->norm, old->norm));

    for (size_t i = 0; i < lbfgs->part_count; i++) {
        const pair_ring ring = ring_of_part(lbfgs, i);
        TW_TRY(TW_LAUNCH(space, TW_RECORD_PAIR, tiles_in_part(solver, i), TW_TILES(space),
                         TW_BUFFER(lbfgs->parts[i]), TW_ARGUMENT(ring), TW_BUFFER(current->x),
                         TW_BUFFER(old->x), TW_BUFFER(current->gradient), TW_BUFFER(old->gradient),
                         TW_REAL(space, 1 / newest->s_unit), TW_REAL(space, 1 / newest->y_unit),
                         TW_BOX(space)));
    }
    TW_TRY(update_products(lbfgs, space));
    if (!tw_is_curved(solver, newest->sy[newest - lbfgs->products]))
        lbfgs->ring.pairs--;
    solver->informed = lbfgs->ring.pairs > 0;
    return TALWEG_OK;
}

static talweg_status iterate(bool *moved, talweg_solver *solver)
{
    return tw_descend(moved, solver, (tw_descent){aim, learn});
}

const tw_method tw_lbfgs = {
    .about = {"lbfgs", "Limited-memory quasi-Newton, with optional bounds"},
    .options = {lbfgs_options, tw_search_options},
    .state_size = sizeof(lbfgs_state),
    .iterate = iterate,
    .plan = plan,
    .create = create,
    .destroy = destroy,
};
