/* The two-loop recursion runs on inner products alone, and yields the direction as weights of the
 * stored pairs. So the device reads the history twice an iteration: once to update
 * the products, and once to sum the direction. */
#include "solve/history.h"

#include <stdlib.h>

/* The most tiles at which one of a CPU's cores beats all of them, with their launches and waits. */
static const size_t tiles_of_one_core = 8;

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
    history->parts = calloc(part_count, sizeof *history->parts);
    if (!history->parts)
        return TW_OUT_OF_MEMORY();
    history->part_count = part_count;
    for (size_t i = 0; i < part_count; i++)
        TW_TRY(tw_buffer_create(&history->parts[i], space->device,
                                tiles_in_part(history, space, i) * per_tile));
    TW_TRY(tw_buffer_create(&history->products, space->device,
                            slots * (2 * TW_MAX_HISTORY + 1) * space->element_bytes));
    return tw_buffer_create(&history->weights, space->device,
                            tw_round_up(2 * slots + 1, space->width) * space->element_bytes);
}

void tw_history_destroy(tw_history *history, const tw_space *space)
{
    for (size_t i = 0; i < history->part_count; i++)
        tw_buffer_release(space->device, &history->parts[i]);
    tw_buffer_release(space->device, &history->weights);
    tw_buffer_release(space->device, &history->products);
    free(history->parts);
}

static size_t slot_of(const tw_history *history, size_t age)
{
    const size_t slot = history->ring.oldest + age;
    return slot < history->ring.slots ? slot : slot - history->ring.slots;
}

static tw_pair_units newest_units(const tw_history *history)
{
    return history->units[slot_of(history, history->ring.pairs - 1)];
}

static int newest_exponent(const tw_history *history)
{
    return ilogb(newest_units(history).s) - ilogb(newest_units(history).y);
}

/* What turns the weighted sum of the pairs into `share` of the step. */
static double length_of(const tw_history *history, double share)
{
    return share * ldexp(history->g_unit, newest_exponent(history));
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
    const double length = length_of(history, share);
    for (size_t i = 0; i < history->part_count; i++)
        TW_TRY(LAUNCH_PART(history, space, TW_BLEND_PAIRS, i, TW_BUFFER(history->weights),
                           TW_BUFFER(direction), TW_BUFFER(trial), TW_BUFFER(at->x),
                           TW_BUFFER(at->gradient), TW_REAL(space, 1 / history->g_unit),
                           TW_REAL(space, length), TW_TRAITS(space)));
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
    history->units[slot_of(history, ring->pairs - 1)] = (tw_pair_units){s_unit, y_unit};
    history->lacks_newest = true;
    history->fits_gradient = false;
}

/* Follows a pass that has reported the products of the pairs, with a gradient over `g_unit`. */
static talweg_status weigh(tw_history *history, const tw_space *space, double g_unit)
{
    TW_TRY(tw_space_reduce(space, TW_PAIR_ROW, history->ring.pairs, 4));
    TW_TRY(TW_LAUNCH(space, TW_WEIGH_PAIRS, 1, TW_BUFFER(history->weights),
                     TW_BUFFER(history->products), TW_BUFFER(*tw_space_totals(space)),
                     TW_UINT(space->parts), TW_ARGUMENT(history->ring),
                     TW_INT(newest_exponent(history))));
    history->g_unit = g_unit;
    history->lacks_newest = false;
    return TALWEG_OK;
}

/* The forecast is the step times the gradient, so this is about the step's size. */
static double unit_of_step(const tw_point *old, const tw_point *current)
{
    return tw_unit_of(fabs(current->forecast) / old->scaled_norm);
}

talweg_status tw_history_record(tw_history *history, const tw_space *space, const tw_point *old,
                                const tw_point *current)
{
    const double s_unit = unit_of_step(old, current);
    const double y_unit = tw_unit_of(fmax(current->scaled_norm, old->scaled_norm));
    claim_slot(history, s_unit, y_unit);
    for (size_t i = 0; i < history->part_count; i++)
        TW_TRY(LAUNCH_PART(history, space, TW_RECORD_PAIR, i, TW_BUFFER(current->x),
                           TW_BUFFER(old->x), TW_BUFFER(current->gradient),
                           TW_BUFFER(old->gradient), TW_REAL(space, 1 / s_unit),
                           TW_REAL(space, 1 / y_unit), TW_TRAITS(space)));
    return weigh(history, space, y_unit);
}

double tw_history_curvature(const tw_history *history, const double row[4])
{
    const tw_pair_units newest = newest_units(history);
    return row[0] * newest.s * newest.y;
}

talweg_status tw_history_review(tw_history *history, const tw_space *space, const tw_point *at)
{
    const double g_unit = tw_unit_of(at->scaled_norm);
    history->fits_gradient = false;
    for (size_t i = 0; i < history->part_count; i++)
        TW_TRY(LAUNCH_PART(history, space, TW_REVIEW_PAIRS, i, TW_BUFFER(at->x),
                           TW_BUFFER(at->gradient), TW_REAL(space, 1 / g_unit), TW_TRAITS(space)));
    return weigh(history, space, g_unit);
}

bool tw_history_fits_one_group(const tw_history *history, const tw_space *space)
{
    const bool one_item = space->kernels[TW_LOOK_AHEAD].group_size == 1;
    return history->part_count == 1 && space->tiles <= (one_item ? tiles_of_one_core : 1);
}

talweg_status tw_history_look_ahead(tw_history *history, const tw_space *space, const tw_point *old,
                                    const tw_point *trial, tw_buffer old_direction, double share,
                                    tw_buffer direction, tw_buffer next)
{
    /* The trial's gradient is not measured yet, but seldom much larger than the old one. */
    const double s_unit = unit_of_step(old, trial), y_unit = tw_unit_of(old->scaled_norm);
    claim_slot(history, s_unit, y_unit);
    history->g_unit = y_unit;
    history->lacks_newest = false;
    return TW_LAUNCH(space, TW_LOOK_AHEAD, 1, TW_TILES(space), TW_BUFFER(history->parts[0]),
                     TW_ARGUMENT(history->ring), TW_BUFFER(trial->x), TW_BUFFER(old->x),
                     TW_BUFFER(trial->gradient), TW_BUFFER(old->gradient), TW_BUFFER(old_direction),
                     TW_REAL(space, 1 / s_unit), TW_REAL(space, 1 / y_unit),
                     TW_BUFFER(history->weights), TW_BUFFER(history->products),
                     TW_INT(newest_exponent(history)), TW_BUFFER(direction), TW_BUFFER(next),
                     TW_REAL(space, length_of(history, share)), TW_TRAITS(space));
}

/* The factors take the place of the weights. */
static talweg_status copy_pairs(tw_history *history, const tw_space *space, size_t first,
                                size_t pairs, bool inwards, tw_buffer s, tw_buffer y)
{
    double factors[2 * TW_MAX_HISTORY], elements[TW_COUNT(factors)];
    for (size_t i = 0; i < pairs; i++) {
        const tw_pair_units unit = history->units[slot_of(history, first + i)];
        factors[2 * i] = inwards ? 1 / unit.s : unit.s;
        factors[2 * i + 1] = inwards ? 1 / unit.y : unit.y;
    }
    tw_space_encode(elements, space, factors, 2 * pairs);
    history->fits_gradient = false;
    TW_TRY(tw_upload_table(space->device, history->weights.handle, 0, elements,
                           2 * pairs * space->element_bytes));
    for (size_t i = 0; i < history->part_count; i++)
        TW_TRY(LAUNCH_PART(history, space, TW_COPY_PAIRS, i, TW_UINT(first), TW_UINT(pairs),
                           TW_UINT(inwards), TW_BUFFER(s), TW_BUFFER(y),
                           TW_BUFFER(history->weights), TW_TRAITS(space)));
    return TALWEG_OK;
}

talweg_status tw_history_get(tw_history *history, const tw_space *space, size_t first, size_t pairs,
                             tw_buffer s, tw_buffer y)
{
    return copy_pairs(history, space, first, pairs, false, s, y);
}

talweg_status tw_history_add(tw_history *history, const tw_space *space, tw_buffer s, tw_buffer y)
{
    tw_sums of_s, of_y;
    TW_TRY(tw_combine_scaled(&of_s, space, s, -1, TW_TERM(1, s), TW_NO_TERM, TW_NO_TERM));
    TW_TRY(tw_combine_scaled(&of_y, space, y, 1, TW_TERM(1, y), TW_NO_TERM,
                             TW_SCALED_TERM(1 / tw_unit_of(of_s.peak), s, -1)));
    if (!(of_y.product > 0))
        return TALWEG_OK;
    /* A pass multiplies by the newest pair only, so the last must have its turn. Any point does. */
    if (history->ring.pairs > 0 && history->lacks_newest)
        TW_TRY(tw_history_review(history, space, &(tw_point){s, y, .scaled_norm = of_y.peak}));
    claim_slot(history, tw_unit_of(of_s.peak), tw_unit_of(of_y.peak));
    const talweg_status status = copy_pairs(history, space, history->ring.pairs - 1, 1, true, s, y);
    history->ring.pairs -= status != TALWEG_OK;
    return status;
}
