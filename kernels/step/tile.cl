/* A tile is the stretch of one tensor that one work-group walks. */
#pragma once

#include "common/tables.h"
#include "common/vector.cl"
#include "step/settings.h"

#if BOUND_ROLES
/* clang-format off */
#define EACH_BINDING(X)                                                                            \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) X(16)    \
    X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
/* clang-format on */
#else
#define EACH_BINDING(X)
#endif

typedef global uchar *tw_bytes;

#define BINDING_ARGUMENTS(n) , tw_bytes param##n, tw_bytes grad##n, tw_bytes rows##n

/* Every kernel that walks a bank takes these, so that one function on the host launches them all.
 */
#define BANK_ARGUMENTS                                                                             \
    tw_launch launch, global tw_tile_row *tiles, global const tw_tensor_row *tensors,              \
        global const tw_settings *groups, global const tw_progress *before,                        \
        global tw_progress *after, global tw_ledger *ledger, global float4 *partials,              \
        tw_bytes scratch, tw_bytes param, tw_bytes grad, tw_bytes rows, tw_bytes master,           \
        tw_bytes iterate, tw_bytes average, tw_bytes stash, tw_bytes shaped0, tw_bytes shaped1,    \
        tw_bytes slot0, tw_bytes slot1, tw_bytes slot2, tw_bytes slot3, tw_bytes slot4,            \
        tw_bytes slot5, tw_bytes slot6, tw_bytes slot7 EACH_BINDING(BINDING_ARGUMENTS)

typedef struct {
    tw_bytes roles[ROLE_COUNT];
    tw_bytes scratch; /* for one pass to leave something to the next */
    global float4 *partials;
    tw_tensor_row tensor;
    uint number;     /* of the tile in its bank */
    uint index;      /* of the tensor in its bank */
    uint begin, end; /* elements */
    uint groups;     /* that its tensor has in a round */
    uint state_capacity;
    uint window_size;            /* see drivers/window.cl */
    local ushort *pending_codes; /* see formats/coding.h */
    uint first_pending;          /* the element that they begin with */
    bool is_row;                 /* narrowed to one row, which may begin and end anywhere */
    bool is_staged; /* its quantised roles are decoded, a stretch at a time, into `stages` */
    ushort *stages;
    const uint *hashes; /* tw_noise's hash for each vector of that stretch, worked out together */
} tw_tile;

#define IS_BOUND(role) ((BOUND_ROLES & ROLE_BIT(role)) != 0)

/* Neither aligned nor padded. */
INLINE bool tw_is_unaligned(const tw_tile *tile, uint role)
{
    return tile->is_row || IS_BOUND(role);
}

/* The work-groups before a tensor's, where each tensor has one for every `tiles_per_group` of its
 * tiles, and `spare` more. */
INLINE uint tw_groups_before(global const tw_tensor_row *tensors, uint index, uint tiles_per_group,
                             uint spare)
{
    return tensors[index].first_tile / tiles_per_group + index * spare;
}

/* For work-groups that no table lists: those of a round, and a sparse tensor's tiles. */
INLINE uint tw_search_tensors(global const tw_tensor_row *tensors, tw_launch launch, uint group,
                              uint tiles_per_group, uint spare)
{
    uint low = launch.first_tensor;
    for (uint count = launch.tensor_count; count > 1; count -= count / 2)
        if (tw_groups_before(tensors, low + count / 2, tiles_per_group, spare) <= group)
            low += count / 2;
    return low;
}

INLINE void tw_locate_tile(tw_tile *tile, tw_launch launch, global const tw_tile_row *tiles,
                           global const tw_tensor_row *tensors)
{
    tile->number = launch.first_tile + get_group_id(0);
    tile->index = SPARSE ? tw_search_tensors(tensors, launch, tile->number, 1, 0)
                         : tiles[tile->number].tensor;
    tile->tensor = tensors[tile->index];
    tile->begin = (tile->number - tile->tensor.first_tile) * TILE_SIZE;
    tile->end = min(tile->begin + TILE_SIZE, tile->tensor.count);
}

INLINE void tw_locate_tensor(tw_tile *tile, tw_launch launch, global const tw_tile_row *tiles,
                             global const tw_tensor_row *tensors)
{
    const uint share = launch.tiles_per_group;
    const uint group = tw_groups_before(tensors, launch.first_tensor, share, 1) + get_group_id(0);
    tile->index = tw_search_tensors(tensors, launch, group, share, 1);
    tile->tensor = tensors[tile->index];
    const uint first = tile->tensor.first_tile;
    tile->number = first + group - tw_groups_before(tensors, tile->index, share, 1);
    tile->groups = (first + tile->tensor.tile_count) / share - first / share + 1;
}

INLINE void tw_bind(tw_tile *tile, tw_bytes param, tw_bytes grad, tw_bytes rows)
{
    if (IS_BOUND(ROLE_PARAM))
        tile->roles[ROLE_PARAM] = param;
    if (IS_BOUND(ROLE_GRAD))
        tile->roles[ROLE_GRAD] = grad;
    if (IS_BOUND(ROLE_ROWS))
        tile->roles[ROLE_ROWS] = rows;
}

#define TAKE_BINDING(n)                                                                            \
    case n:                                                                                        \
        tw_bind(&tile, param##n, grad##n, rows##n);                                                \
        break;

#define OPEN(locate)                                                                               \
    tw_tile tile = {{param, grad, rows, master, iterate, average, stash, shaped0, shaped1, slot0,  \
                     slot1, slot2, slot3, slot4, slot5, slot6, slot7},                             \
                    scratch,                                                                       \
                    partials};                                                                     \
    locate(&tile, launch, tiles, tensors);                                                         \
    tile.state_capacity = launch.state_capacity;                                                   \
    switch (tile.tensor.binding) {                                                                 \
        EACH_BINDING(TAKE_BINDING)                                                                 \
    }

/* Either declares `tile` in a kernel that takes BANK_ARGUMENTS. The second is for a pass in rounds,
 * whose work-groups have no elements of their own. */
#define OPEN_TILE() OPEN(tw_locate_tile)
#define OPEN_TENSOR() OPEN(tw_locate_tensor)

/* Work-items take turns, so that neighbours touch neighbouring vectors. */
#define FOR_EACH_VECTOR(i, tile)                                                                   \
    for (uint i = (tile)->begin + get_local_id(0) * WIDTH; i < (tile)->end;                        \
         i += get_local_size(0) * WIDTH)

INLINE uint tw_divide_up(uint a, uint b)
{
    return (a + b - 1) / b;
}

/* Which of its tensor's work-groups this is. */
INLINE uint tw_part(const tw_tile *tile)
{
    return tile->number - tile->tensor.first_tile;
}

#define FOR_EACH_OF(i, first, end)                                                                 \
    for (uint i = (first) + get_local_id(0), stop = (end); i < stop; i += get_local_size(0))

/* In a round, all of a tensor's work-items take turns at its `count` jobs. */
#define FOR_EACH_JOB(job, tile, count)                                                             \
    for (uint job = tw_part(tile) * get_local_size(0) + get_local_id(0), stop = (count);           \
         job < stop; job += (tile)->groups * get_local_size(0))

/* One work-item for each tensor. */
INLINE bool tw_leads_tensor(const tw_tile *tile)
{
    return tw_part(tile) == 0 && get_local_id(0) == 0;
}

/* Known at compile time, unless the bank's tensors differ. */
INLINE bool tw_has(const tw_tile *tile, uint role)
{
    return (SHARED_ROLES & ROLE_BIT(role)) || (BANK_ROLES & tile->tensor.roles & ROLE_BIT(role));
}

/* A bound role may be waiting for its buffer while the tensor rests. */
INLINE bool tw_is_present(const tw_tile *tile, uint role)
{
    return tile->tensor.roles & ROLE_BIT(role);
}

INLINE uint tw_lanes_at(const tw_tile *tile, uint i)
{
    /* A pending block is walked whole, even past the tensor's end. */
    const uint left = PENDING_ROLES ? sub_sat(tile->tensor.count, i) : tile->tensor.count - i;
    return left < WIDTH && !tile->is_staged ? left : WIDTH;
}

INLINE bool tw_all_lanes_live(const tw_tile *tile, uint i)
{
    return tile->is_staged || (i < tile->tensor.count / WIDTH * WIDTH && !tw_has(tile, ROLE_ROWS));
}

/* The lanes that are inside the tensor, in rows that the mask lets through. */
INLINE ivec tw_live_lanes(const tw_tile *tile, uint i)
{
    const uint lanes = tw_lanes_at(tile, i);
    if (!tw_has(tile, ROLE_ROWS))
        return LANES < (int)lanes;

    const tw_bytes flags = tile->roles[ROLE_ROWS] + tile->tensor.offsets[ROLE_ROWS];
    const uint element = tile->tensor.first + i, row_length = tile->tensor.row_length;
    uint row = element / row_length;
    tw_lanes_of_uint live;
    for (uint lane = 0; lane < WIDTH; lane++) {
        row += element + lane == (row + 1) * row_length;
        live.lane[LANE_OF(lane)] = lane < lanes && flags[row] ? ~0U : 0;
    }
    return as_ivec(live.whole);
}

/* 0 in the other lanes. */
INLINE vec tw_only_live(const tw_tile *tile, uint i, vec x)
{
    if (USUALLY(tw_all_lanes_live(tile, i)))
        return x;
    return tw_live_lanes(tile, i) ? x : (vec)0;
}
