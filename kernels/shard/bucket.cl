/* Between a tensor and a bucket's lanes. A work-group takes one tile of one lane. */
#pragma once

#include "formats/table.h"
#include "shard/piece.h"

#define PREFETCH_BYTES 2048

typedef struct {
    uint lane;
    uint begin, end;     /* within the piece */
    ulong first;         /* the piece's first element in the tensor, which may be past its end */
    global uchar *bytes; /* the piece in the bucket */
} LaneTile;

INLINE LaneTile find_lane_tile(Piece piece, global uchar *bucket)
{
    const uint tiles = (piece.length + TILE_SIZE - 1) / TILE_SIZE;
    const uint lane = get_group_id(0) / tiles, begin = get_group_id(0) % tiles * TILE_SIZE;
    return (LaneTile){lane, begin, min(begin + TILE_SIZE, piece.length),
                      piece.first + (ulong)lane * piece.stride,
                      bucket + piece.at + lane * piece.pitch};
}

#define FOR_EACH_VECTOR(i, tile)                                                                   \
    for (uint i = (tile).begin + get_local_id(0) * WIDTH; i < (tile).end;                          \
         i += get_local_size(0) * WIDTH)

/* How much of a vector lies inside the tensor. */
INLINE uint inside(Piece piece, ulong element)
{
    return element + WIDTH <= piece.count ? WIDTH
           : element < piece.count        ? piece.count - element
                                          : 0;
}

INLINE vec load_gradient(Piece piece, global uchar *grad, ulong element)
{
    const ulong at = piece.tensor_offset + element;
#if HAS_CACHE_HINTS
    __builtin_prefetch(grad + at * (piece.format == FORMAT_F32 ? 4 : 2) + PREFETCH_BYTES);
#endif
    const tw_address address = {grad, at, 0, inside(piece, element), true};
    if (piece.format == FORMAT_F32)
        return tw_f32_load(address);
    return piece.format == FORMAT_BF16 ? tw_bf16_load(address) : tw_f16_load(address);
}

INLINE ivec unmasked(Piece piece, global const uchar *mask, uint element)
{
    uint row = element / piece.row_length;
    tw_lanes_of_uint live;
    for (uint i = 0; i < WIDTH; i++) {
        row += element + i == (row + 1) * piece.row_length;
        live.lane[i] = i < inside(piece, element) && mask[piece.mask_offset + row] ? ~0U : 0;
    }
    return as_ivec(live.whole);
}

/* What has no weight, or is masked out, may hold anything and is not multiplied. */
kernel void pack_gradient(Piece piece, global uchar *bucket, global uchar *grad,
                          global const uchar *mask)
{
    const LaneTile tile = find_lane_tile(piece, bucket);
    FOR_EACH_VECTOR (i, tile) {
        vec g = 0;
        if (piece.weight != 0)
            g = piece.weight * load_gradient(piece, grad, tile.first + i);
        if (mask)
            g = unmasked(piece, mask, tile.first + i) ? g : (vec)0;
        *(global vec *)((global float *)tile.bytes + i) = g;
    }
}

kernel void unpack_params(Piece piece, global uchar *bucket, global uchar *param)
{
    const LaneTile tile = find_lane_tile(piece, bucket);
    if (tile.lane == piece.own_lane)
        return;
    FOR_EACH_VECTOR (i, tile) {
        const ulong at = piece.tensor_offset + tile.first + i;
        const uint count = inside(piece, tile.first + i);
        if (piece.format == FORMAT_F32)
            tw_store_uint((global uint *)param + at, true, count,
                          *(global uvec *)((global uint *)tile.bytes + i));
        else
            tw_store_ushort((global ushort *)param + at, true, count,
                            *(global svec *)((global ushort *)tile.bytes + i));
    }
}
