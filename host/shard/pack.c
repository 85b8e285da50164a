#include "shard/pack.h"

#include <stdio.h>
#include <string.h>

#include "base/number.h"
#include "shard/piece.h"
#include "store/bank.h"
#include "store/format.h"
#include "store/span.h"

talweg_status tw_compile_packing(tw_pipeline *pipeline, tw_profile profile)
{
    pipeline->tile_size = tw_tile_size(profile);
    const tw_profile_macros config = tw_macros_of(profile);
    const tw_source source = {"shard/bucket.cl", config.text};
    TW_TRY(tw_kernel_create(&pipeline->pack, pipeline->device, source, "pack_gradient",
                            profile.group_size));
    return tw_kernel_create(&pipeline->unpack, pipeline->device, source, "unpack_params",
                            profile.group_size);
}

static size_t travelling_size(const talweg_tensor *tensor, tw_payload payload)
{
    return payload == GRADIENTS ? sizeof(float)
                                : tw_element_size(tensor->layout.formats[ROLE_PARAM]);
}

size_t tw_lay_out_lanes(const tw_pipeline *pipeline, tw_staging *staging)
{
    const int lanes = pipeline->comm->place.size;
    memset(staging->counts, 0, lanes * sizeof *staging->counts);
    for (tw_piece *piece = staging->bucket.pieces;
         piece < staging->bucket.pieces + staging->bucket.count; piece++) {
        int *used = &staging->counts[tw_share_of(piece->tensor)->holder];
        piece->at = *used;
        *used += (int)(piece->length * travelling_size(piece->tensor, staging->payload));
    }
    int total = 0;
    for (int lane = 0; lane < lanes; lane++) {
        if (tw_share_of(staging->bucket.pieces->tensor)->sharing == SHARED_EVENLY)
            staging->counts[lane] = staging->counts[0];
        staging->offsets[lane] = total;
        total += staging->counts[lane];
    }
    return total;
}

static Piece describe(const tw_pipeline *pipeline, const tw_staging *staging, const tw_piece *piece,
                      unsigned role)
{
    const talweg_tensor *tensor = piece->tensor;
    return (Piece){
        .tensor_offset = tw_view(tensor, role).offset,
        .mask_offset = tw_view(tensor, ROLE_ROWS).offset,
        .count = tensor->count,
        .row_length = tw_row_length(tensor),
        .format = tensor->layout.formats[role],
        .first = piece->first,
        .length = piece->length,
        .stride = tw_share_of(tensor)->stride,
        .at = staging->offsets[tw_share_of(tensor)->holder] + piece->at,
        .pitch = staging->counts[0],
        .own_lane = pipeline->comm->place.rank - tw_share_of(tensor)->holder,
        .weight = tw_contributes(pipeline, tensor) ? pipeline->weight : 0,
    };
}

static size_t count_tiles(const tw_pipeline *pipeline, const tw_piece *piece)
{
    const size_t lanes =
        tw_share_of(piece->tensor)->sharing == SHARED_EVENLY ? pipeline->comm->place.size : 1;
    return lanes * tw_divide_up(piece->length, pipeline->tile_size);
}

static talweg_status pack_gradient(const tw_pipeline *pipeline, const tw_staging *staging,
                                   const tw_piece *piece)
{
    const talweg_tensor *tensor = piece->tensor;
    const Piece described = describe(pipeline, staging, piece, ROLE_GRAD);
    cl_mem grad = tw_view(tensor, ROLE_GRAD).buffer;
    cl_mem mask = tw_has_role(tensor, ROLE_ROWS) ? tw_view(tensor, ROLE_ROWS).buffer : NULL;
    const tw_argument arguments[] = {TW_ARGUMENT(described), TW_ARGUMENT(staging->all.buffer),
                                     TW_ARGUMENT(grad), TW_ARGUMENT(mask)};
    return tw_kernel_launch(pipeline->device, &pipeline->pack, count_tiles(pipeline, piece),
                            arguments, TW_COUNT(arguments));
}

static talweg_status unpack_params(const tw_pipeline *pipeline, const tw_staging *staging,
                                   const tw_piece *piece)
{
    if (piece->tensor->layout.span.count == piece->tensor->count)
        return TALWEG_OK;
    const Piece described = describe(pipeline, staging, piece, ROLE_PARAM);
    cl_mem param = tw_view(piece->tensor, ROLE_PARAM).buffer;
    const tw_argument arguments[] = {TW_ARGUMENT(described), TW_ARGUMENT(staging->all.buffer),
                                     TW_ARGUMENT(param)};
    return tw_kernel_launch(pipeline->device, &pipeline->unpack, count_tiles(pipeline, piece),
                            arguments, TW_COUNT(arguments));
}

/* The elements of the piece that this rank holds. */
static size_t own_count(const tw_piece *piece)
{
    const tw_span share = {0, piece->tensor->layout.span.count};
    return tw_overlap(share, (tw_span){piece->first, piece->length}).count;
}

static talweg_status pack_params(const tw_pipeline *pipeline, const tw_staging *staging,
                                 const tw_piece *piece)
{
    const talweg_tensor *tensor = piece->tensor;
    const talweg_view view = tw_view(tensor, ROLE_PARAM);
    const size_t size = travelling_size(tensor, PARAMS);
    return tw_copy_bytes(pipeline->device, staging->mine.buffer, piece->at, view.buffer,
                         (view.offset + tensor->layout.span.begin + piece->first) * size,
                         own_count(piece) * size);
}

static talweg_status unpack_sums(const tw_pipeline *pipeline, const tw_staging *staging,
                                 const tw_piece *piece)
{
    const talweg_tensor *tensor = piece->tensor;
    return tw_copy_bytes(pipeline->device, tensor->bank->roles[ROLE_GRAD].handle,
                         (tensor->offsets[SPACE_STATE] + piece->first) * sizeof(float),
                         staging->mine.buffer, piece->at, own_count(piece) * sizeof(float));
}

talweg_status tw_pack(const tw_pipeline *pipeline, const tw_staging *staging)
{
    for (size_t i = 0; i < staging->bucket.count; i++)
        TW_TRY((staging->payload == GRADIENTS ? pack_gradient : pack_params)(
            pipeline, staging, &staging->bucket.pieces[i]));
    return TALWEG_OK;
}

talweg_status tw_unpack(const tw_pipeline *pipeline, const tw_staging *staging)
{
    for (size_t i = 0; i < staging->bucket.count; i++)
        TW_TRY((staging->payload == GRADIENTS ? unpack_sums : unpack_params)(
            pipeline, staging, &staging->bucket.pieces[i]));
    return TALWEG_OK;
}
