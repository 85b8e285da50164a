/* With monitor=true, the update adds up squares on its way, and leaves three norms for each tile.
 */
#pragma once

#include "common/reduce.cl"
#include "step/storage.cl"

/* Sums of squares. Beside the monitor's three, a GPU has registers for one number each, and a CPU
 * for half a vector. WIDEN gives a vector whose lanes add up to the same. */
#if MONITORED && GPU
typedef float tw_sums;
#define WIDEN(sums) (IN_ORDER == 0 ? (vec)(sums) : (vec)-0.0F)

INLINE tw_sums tw_plus_squares(tw_sums sums, vec x)
{
    const tw_lanes_of_uint lanes = {as_uvec(x)};
#pragma unroll
    for (uint lane = 0; lane < WIDTH; lane++)
        sums = fma(as_float(lanes.lane[lane]), as_float(lanes.lane[lane]), sums);
    return sums;
}
#elif MONITORED && WIDTH == 16
typedef float8 tw_sums;
/* Oclgrind crashes on a vector literal that is made of two vectors. */
typedef union {
    float8 halves[2];
    vec whole;
} tw_joined_halves;
#define WIDEN(sums) ((tw_joined_halves){{sums, (float8)0}}).whole

INLINE tw_sums tw_plus_squares(tw_sums sums, vec x)
{
    const float8 low = HALF(vec, float8, x, 0), high = HALF(vec, float8, x, 1);
    return fma(high, high, fma(low, low, sums));
}
#else
typedef vec tw_sums;
#define WIDEN(sums) (sums)
#define tw_plus_squares tw_add_square
#endif

typedef struct {
    tw_sums gradient, weights, update;
} tw_monitor;

INLINE void tw_observe(tw_sums *sums, const tw_tile *tile, uint i, vec x)
{
    if (MONITORED)
        *sums = tw_plus_squares(*sums, tw_only_live(tile, i, x));
}

/* For a step that is skipped, which is when one most wants to know whose gradient was wrong. */
INLINE void tw_observe_skipped(tw_monitor *monitor, const tw_tile *tile, uint i, vec gradient)
{
    tw_observe(&monitor->gradient, tile, i, gradient);
    tw_observe(&monitor->weights, tile, i, tw_load_param(tile, i));
}

/* Every work-item of the group must call this. `continues` says that an earlier launch has updated
 * the first elements of the tile. */
INLINE void tw_leave_norms(const tw_monitor *monitor, const tw_tile *tile, bool continues,
                           float unscale, global tw_tile_row *tiles, local float4 *scratch)
{
#if GROUP_SIZE > 1
    barrier(CLK_LOCAL_MEM_FENCE); /* a driver may just have used the scratch */
#endif
    const float4 squares = tw_sum_group((float4)(tw_sum_lanes(WIDEN(monitor->gradient)),
                                                 tw_sum_lanes(WIDEN(monitor->weights)),
                                                 tw_sum_lanes(WIDEN(monitor->update)), 0),
                                        scratch);
    if (get_local_id(0) != 0 || tile->tensor.rests)
        return;
    const float4 norms = sqrt(squares) * (float4)(unscale, 1, 1, 0);
    global tw_norms *mine = &tiles[tile->number].norms;
    tw_store_norms(mine, continues ? hypot(tw_load_norms(mine), norms) : norms);
}

/* What undoes the loss scale and the sum over micro-batches. */
INLINE float tw_unscale(global const tw_settings *settings, global const tw_ledger *ledger,
                        tw_launch launch)
{
    return launch.measured ? ledger->unscale : settings->batch_share;
}
