/* The two-loop recursion runs on the host, on inner products alone, and yields the direction as
 * weights of the stored pairs. So the device reads the history twice an iteration: once to update
 * the products, and once to sum the direction. */
#include "solve/history.h"

#include <stdlib.h>

uint64_t tw_history_bytes(const tw_space *space, size_t slots)
{
    return (uint64_t)space->tiles * 2 * slots * space->tile_bytes;
}

static size_t tiles_in_part(const tw_history *history, const tw_space *space, size_t part)
{
    return tw_min(history->part_tiles, space->tiles - part * history->part_tiles);
}

talweg_status tw_history_create(tw_history *history, const tw_space *space, size_t slots)
{
    const size_t per_tile = 2 * slots * space->tile_bytes;
    history->ring.slots = (cl_uint)slots;
    history->part_tiles = tw_max(space->device->info.max_allocation / per_tile, 1);
    const size_t part_count = tw_divide_up(space->tiles, history->part_tiles);
    history->products = calloc(slots, sizeof *history->products);
    history->parts = calloc(part_count, sizeof *history->parts);
    if (!history->products || !history->parts)
        return TW_OUT_OF_MEMORY();
    history->part_count = part_count;
    for (size_t i = 0; i < part_count; i++)
        TW_TRY(tw_buffer_create(&history->parts[i], space->device,
                                tiles_in_part(history, space, i) * per_tile));
    return tw_buffer_create(&history->weights, space->device,
                            (2 * slots + 1) * space->element_bytes);
}

void tw_history_destroy(tw_history *history, const tw_space *space)
{
    for (size_t i = 0; i < history->part_count; i++)
        tw_buffer_release(space->device, &history->parts[i]);
    tw_buffer_release(space->device, &history->weights);
    free(history->parts);
    free(history->products);
}

static size_t slot_of(const tw_history *history, size_t age)
{
    const size_t slot = history->ring.oldest + age;
    return slot < history->ring.slots ? slot : slot - history->ring.slots;
}

/* The two loops. The first builds q = g - sum(alpha y), and the second adds to gamma q a multiple
 * of each s. The result is minus the direction. */
static void weigh_pairs(double *weights, const tw_history *history)
{
    const size_t pairs = history->ring.pairs, newest = slot_of(history, pairs - 1);
    const tw_pair_products *products = history->products;
    const double gamma = products[newest].sy[newest] / products[newest].yy[newest];
    double alpha[TW_MAX_HISTORY] = {0}, of_s[TW_MAX_HISTORY];

    for (size_t i = pairs; i-- > 0;) {
        const tw_pair_products *pair = &products[slot_of(history, i)];
        double sq = pair->sg;
        for (size_t j = i + 1; j < pairs; j++)
            sq -= alpha[j] * pair->sy[slot_of(history, j)];
        alpha[i] = sq / pair->sy[slot_of(history, i)];
    }
    for (size_t i = 0; i < pairs; i++) {
        const size_t slot = slot_of(history, i);
        const tw_pair_products *pair = &products[slot];
        double yq = pair->yg;
        for (size_t j = 0; j < pairs; j++)
            yq -= alpha[j] * pair->yy[slot_of(history, j)];
        double yr = gamma * yq;
        for (size_t j = 0; j < i; j++)
            yr += of_s[j] * products[slot_of(history, j)].sy[slot];
        of_s[i] = alpha[i] - yr / pair->sy[slot];
        weights[2 * i] = -of_s[i] * pair->s_unit;
        weights[2 * i + 1] = gamma * alpha[i] * pair->y_unit;
    }
    weights[2 * pairs] = -gamma;
}

static tw_pair_ring ring_of_part(const tw_history *history, size_t part)
{
    tw_pair_ring ring = history->ring;
    ring.first_tile = (cl_uint)(part * history->part_tiles);
    return ring;
}

/* Launches a pass over one part of the history. */
#define LAUNCH_PART(history, space, pass, part, ...)                                               \
    TW_LAUNCH(space, pass, tiles_in_part(history, space, part), TW_TILES(space),                   \
              TW_BUFFER((history)->parts[part]),                                                   \
              {sizeof(tw_pair_ring), (tw_pair_ring[]){ring_of_part(history, part)}}, __VA_ARGS__)

talweg_status tw_history_blend(const tw_history *history, const tw_space *space, const tw_point *at,
                               double share, tw_buffer direction, tw_buffer trial)
{
    const size_t count = 2 * history->ring.pairs + 1;
    double weights[2 * TW_MAX_HISTORY + 1], elements[TW_COUNT(weights)];
    weigh_pairs(weights, history);
    for (size_t i = 0; i < count; i++)
        weights[i] *= share;
    tw_space_encode(elements, space, weights, count);
    TW_TRY(tw_upload(space->device, history->weights.handle, 0, elements,
                     count * space->element_bytes));
    for (size_t i = 0; i < history->part_count; i++)
        TW_TRY(LAUNCH_PART(history, space, TW_BLEND_PAIRS, i, TW_BUFFER(history->weights),
                           TW_BUFFER(direction), TW_BUFFER(trial), TW_BUFFER(at->x),
                           TW_BUFFER(at->gradient), TW_BOX(space)));
    return TALWEG_OK;
}

/* Makes the newest slot free, at the cost of the oldest pair once the ring is full. */
static void claim_slot(tw_history *history, double s_unit, double y_unit)
{
    tw_pair_ring *ring = &history->ring;
    if (ring->pairs < ring->slots)
        ring->pairs++;
    else
        ring->oldest = (cl_uint)slot_of(history, 1);
    tw_pair_products *newest = &history->products[slot_of(history, ring->pairs - 1)];
    newest->s_unit = s_unit;
    newest->y_unit = y_unit;
    history->lacks_newest = true;
    history->fits_gradient = false;
}

/* Takes in the rows of the last pass, which divided the gradient by `g_unit`. */
static talweg_status update_products(tw_history *history, const tw_space *space, double g_unit)
{
    double rows[TW_MAX_HISTORY][4];
    TW_TRY(tw_space_collect(rows, space, history->ring.pairs, 4));
    const size_t slot = slot_of(history, history->ring.pairs - 1);
    tw_pair_products *newest = &history->products[slot];
    for (size_t age = 0; age < history->ring.pairs; age++) {
        tw_pair_products *pair = &history->products[slot_of(history, age)];
        pair->sy[slot] = rows[age][0] * pair->s_unit * newest->y_unit;
        pair->yy[slot] = rows[age][1] * pair->y_unit * newest->y_unit;
        newest->yy[slot_of(history, age)] = pair->yy[slot];
        pair->sg = rows[age][2] * pair->s_unit * g_unit;
        pair->yg = rows[age][3] * pair->y_unit * g_unit;
    }
    history->lacks_newest = false;
    return TALWEG_OK;
}

talweg_status tw_history_record(double *curvature, tw_history *history, const tw_space *space,
                                const tw_point *old, const tw_point *current)
{
    const double s_unit = tw_unit_of(current->distance);
    const double y_unit = tw_unit_of(fmax(current->norm, old->norm));
    claim_slot(history, s_unit, y_unit);
    for (size_t i = 0; i < history->part_count; i++)
        TW_TRY(LAUNCH_PART(history, space, TW_RECORD_PAIR, i, TW_BUFFER(current->x),
                           TW_BUFFER(old->x), TW_BUFFER(current->gradient),
                           TW_BUFFER(old->gradient), TW_REAL(space, 1 / s_unit),
                           TW_REAL(space, 1 / y_unit), TW_BOX(space)));
    TW_TRY(update_products(history, space, y_unit));
    const size_t slot = slot_of(history, history->ring.pairs - 1);
    *curvature = history->products[slot].sy[slot];
    history->fits_gradient = true;
    return TALWEG_OK;
}

talweg_status tw_history_review(tw_history *history, const tw_space *space, const tw_point *at)
{
    const double g_unit = tw_unit_of(at->norm);
    history->fits_gradient = false;
    for (size_t i = 0; i < history->part_count; i++)
        TW_TRY(LAUNCH_PART(history, space, TW_REVIEW_PAIRS, i, TW_BUFFER(at->x),
                           TW_BUFFER(at->gradient), TW_REAL(space, 1 / g_unit), TW_BOX(space)));
    return update_products(history, space, g_unit);
}

static talweg_status copy_pair(const tw_history *history, const tw_space *space, size_t age,
                               bool inwards, tw_buffer s, tw_buffer y)
{
    const tw_pair_products *pair = &history->products[slot_of(history, age)];
    for (size_t i = 0; i < history->part_count; i++)
        TW_TRY(LAUNCH_PART(history, space, TW_COPY_PAIR, i, TW_UINT(age), TW_UINT(inwards),
                           TW_BUFFER(s), TW_BUFFER(y),
                           TW_REAL(space, inwards ? 1 / pair->s_unit : pair->s_unit),
                           TW_REAL(space, inwards ? 1 / pair->y_unit : pair->y_unit)));
    return TALWEG_OK;
}

talweg_status tw_history_get(const tw_history *history, const tw_space *space, size_t age,
                             tw_buffer s, tw_buffer y)
{
    return copy_pair(history, space, age, false, s, y);
}

talweg_status tw_history_add(tw_history *history, const tw_space *space, tw_buffer s, tw_buffer y)
{
    tw_sums of_s, of_y;
    TW_TRY(tw_survey(&of_s, space, s, TW_NO_TERM));
    TW_TRY(tw_survey(&of_y, space, y, TW_TERM(1 / tw_unit_of(of_s.peak), s)));
    if (!(of_y.product > 0))
        return TALWEG_OK;
    /* A pass multiplies by the newest pair only, so the last must have its turn. Any point does. */
    if (history->ring.pairs > 0 && history->lacks_newest)
        TW_TRY(tw_history_review(history, space, &(tw_point){s, y, .norm = of_y.peak}));
    claim_slot(history, tw_unit_of(of_s.peak), tw_unit_of(of_y.peak));
    const talweg_status status = copy_pair(history, space, history->ring.pairs - 1, true, s, y);
    history->ring.pairs -= status != TALWEG_OK;
    return status;
}
