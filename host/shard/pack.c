#include "shard/pack.h"

#include <stdio.h>
#include <string.h>

#include "base/number.h"
#include "shard/piece.h"
#include "store/bank.h"
#include "store/format.h"
#include "store/span.h"

enum {
    HOST_RUN = 2048 /* elements, which stay in the cache between widening and weighting */
};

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

static size_t count_lanes(const tw_pipeline *pipeline, const tw_piece *piece)
{
    return tw_share_of(piece->tensor)->sharing == SHARED_EVENLY ? pipeline->comm->place.size : 1;
}

static size_t count_tiles(const tw_pipeline *pipeline, const tw_piece *piece)
{
    return count_lanes(pipeline, piece) * tw_divide_up(piece->length, pipeline->tile_size);
}

/* Both are NULL unless the host is to copy between the two buffers itself. */
typedef struct {
    char *to, *from;
} route;

static talweg_status find_route(route *out, const tw_pipeline *pipeline, cl_mem to, cl_mem from)
{
    *out = (route){0};
    if (!pipeline->is_direct || !to || !from)
        return TALWEG_OK;
    route found;
    TW_TRY(tw_reach_memory(&found.to, pipeline->device, to));
    TW_TRY(tw_reach_memory(&found.from, pipeline->device, from));
    if (found.to && found.from)
        *out = found;
    return TALWEG_OK;
}

static talweg_status copy(const tw_pipeline *pipeline, cl_mem to, size_t to_offset, cl_mem from,
                          size_t from_offset, size_t bytes)
{
    route host;
    TW_TRY(find_route(&host, pipeline, to, from));
    if (!host.to || bytes == 0)
        return tw_copy_bytes(pipeline->device, to, to_offset, from, from_offset, bytes);
    memcpy(host.to + to_offset, host.from + from_offset, bytes);
    return TALWEG_OK;
}

/* The elements of the tensor that a lane of the piece holds. The rest of it is padding. */
static tw_span elements_in(const Piece *piece, size_t lane)
{
    return tw_overlap((tw_span){piece->first + lane * piece->stride, piece->length},
                      (tw_span){0, piece->count});
}

/* `count` is a multiple of TW_ALIGNMENT, which the inner loop shows to the compiler. */
static void scale(float *values, size_t count, float weight)
{
    for (float *run = values; run < values + count; run += TW_ALIGNMENT)
        for (size_t i = 0; i < TW_ALIGNMENT; i++)
            run[i] *= weight;
}

static void pack_lane_on_host(route host, const Piece *piece, size_t lane)
{
    float *values = (float *)(host.to + piece->at + lane * piece->pitch);
    const tw_span read = piece->weight != 0 ? elements_in(piece, lane) : (tw_span){0};
    memset(values + read.count, 0, (piece->length - read.count) * sizeof *values);
    for (size_t done = 0; done < read.count; done += HOST_RUN) {
        const size_t count = tw_min(read.count - done, HOST_RUN);
        const size_t first = piece->tensor_offset + read.begin + done;
        tw_decode(piece->format, values + done, host.from + tw_code_bytes(piece->format, first),
                  NULL, count);
        scale(values + done, tw_round_up(count, TW_ALIGNMENT), piece->weight);
    }
}

static void unpack_lane_on_host(route host, const Piece *piece, size_t lane)
{
    const tw_span held = elements_in(piece, lane);
    if (held.count > 0)
        memcpy(host.to + tw_code_bytes(piece->format, piece->tensor_offset + held.begin),
               host.from + piece->at + lane * piece->pitch,
               tw_code_bytes(piece->format, held.count));
}

static talweg_status pack_gradient(const tw_pipeline *pipeline, const tw_staging *staging,
                                   const tw_piece *piece)
{
    const talweg_tensor *tensor = piece->tensor;
    const Piece described = describe(pipeline, staging, piece, ROLE_GRAD);
    cl_mem grad = tw_view(tensor, ROLE_GRAD).buffer;
    cl_mem mask = tw_has_role(tensor, ROLE_ROWS) ? tw_view(tensor, ROLE_ROWS).buffer : NULL;
    route host = {0};
    if (!mask)
        TW_TRY(find_route(&host, pipeline, staging->all.buffer, grad));
    for (size_t lane = 0; host.to && lane < count_lanes(pipeline, piece); lane++)
        pack_lane_on_host(host, &described, lane);
    if (host.to)
        return TALWEG_OK;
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
    route host;
    TW_TRY(find_route(&host, pipeline, param, staging->all.buffer));
    for (size_t lane = 0; host.to && lane < count_lanes(pipeline, piece); lane++)
        if (lane != described.own_lane)
            unpack_lane_on_host(host, &described, lane);
    if (host.to)
        return TALWEG_OK;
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
    return copy(pipeline, staging->mine.buffer, piece->at, view.buffer,
                (view.offset + tensor->layout.span.begin + piece->first) * size,
                own_count(piece) * size);
}

static talweg_status unpack_sums(const tw_pipeline *pipeline, const tw_staging *staging,
                                 const tw_piece *piece)
{
    const talweg_tensor *tensor = piece->tensor;
    return copy(pipeline, tensor->bank->roles[ROLE_GRAD].handle,
                (tensor->offsets[SPACE_STATE] + piece->first) * sizeof(float), staging->mine.buffer,
                piece->at, own_count(piece) * sizeof(float));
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
