#include "shard/cargo.h"

#include <stdio.h>
#include <string.h>

#include "base/number.h"
#include "shard/piece.h"
#include "store/bank.h"
#include "store/format.h"
#include "store/share.h"

talweg_status tw_compile_cargo(tw_relay *relay, tw_profile profile)
{
    relay->tile_size = tw_tile_size(profile);
    char definitions[128];
    snprintf(definitions, sizeof definitions,
             "#define GPU %d\n#define WIDTH %u\n#define TILE_SIZE %zuU", profile.gpu, profile.width,
             relay->tile_size);
    const tw_source source = {"shard/bucket.cl", definitions};
    TW_TRY(
        tw_kernel_create(&relay->pack, relay->device, source, "pack_gradient", profile.group_size));
    return tw_kernel_create(&relay->unpack, relay->device, source, "unpack_params",
                            profile.group_size);
}

static size_t travelling_size(const talweg_tensor *tensor, tw_cargo cargo)
{
    return cargo == GRADIENTS ? sizeof(float) : tw_element_size(tensor->formats[ROLE_PARAM]);
}

size_t tw_stow(const tw_relay *relay, tw_bay *bay)
{
    const int lanes = relay->team->place.size;
    memset(bay->counts, 0, lanes * sizeof *bay->counts);
    for (tw_piece *piece = bay->bucket.pieces; piece < bay->bucket.pieces + bay->bucket.count;
         piece++) {
        int *used = &bay->counts[piece->tensor->holder];
        piece->at = *used;
        *used += (int)(piece->length * travelling_size(piece->tensor, bay->cargo));
    }
    int total = 0;
    for (int lane = 0; lane < lanes; lane++) {
        if (bay->bucket.pieces->tensor->sharing == SHARED_EVENLY)
            bay->counts[lane] = bay->counts[0];
        bay->offsets[lane] = total;
        total += bay->counts[lane];
    }
    return total;
}

static Piece describe(const tw_relay *relay, const tw_bay *bay, const tw_piece *piece,
                      unsigned role)
{
    const talweg_tensor *tensor = piece->tensor;
    return (Piece){
        .tensor_offset = tw_view(tensor, role).offset,
        .mask_offset = tw_view(tensor, ROLE_ROWS).offset,
        .count = tensor->count,
        .row_length = tw_row_length(tensor),
        .format = tensor->formats[role],
        .first = piece->first,
        .length = piece->length,
        .stride = tensor->share_stride,
        .at = bay->offsets[tensor->holder] + piece->at,
        .pitch = bay->counts[0],
        .own_lane = relay->team->place.rank - tensor->holder,
        .weight = tw_contributes(relay, tensor) ? relay->weight : 0,
    };
}

static size_t count_tiles(const tw_relay *relay, const tw_piece *piece)
{
    const size_t lanes = piece->tensor->sharing == SHARED_EVENLY ? relay->team->place.size : 1;
    return lanes * tw_divide_up(piece->length, relay->tile_size);
}

static talweg_status pack_gradient(const tw_relay *relay, const tw_bay *bay, const tw_piece *piece)
{
    const talweg_tensor *tensor = piece->tensor;
    const Piece described = describe(relay, bay, piece, ROLE_GRAD);
    cl_mem grad = tw_view(tensor, ROLE_GRAD).buffer;
    cl_mem mask = tw_has_role(tensor, ROLE_ROWS) ? tw_view(tensor, ROLE_ROWS).buffer : NULL;
    const tw_argument arguments[] = {TW_ARGUMENT(described), TW_ARGUMENT(bay->all.buffer),
                                     TW_ARGUMENT(grad), TW_ARGUMENT(mask)};
    return tw_kernel_launch(relay->device, &relay->pack, count_tiles(relay, piece), arguments,
                            TW_COUNT(arguments));
}

static talweg_status unpack_params(const tw_relay *relay, const tw_bay *bay, const tw_piece *piece)
{
    if (piece->tensor->share_count == piece->tensor->count)
        return TALWEG_OK;
    const Piece described = describe(relay, bay, piece, ROLE_PARAM);
    cl_mem param = tw_view(piece->tensor, ROLE_PARAM).buffer;
    const tw_argument arguments[] = {TW_ARGUMENT(described), TW_ARGUMENT(bay->all.buffer),
                                     TW_ARGUMENT(param)};
    return tw_kernel_launch(relay->device, &relay->unpack, count_tiles(relay, piece), arguments,
                            TW_COUNT(arguments));
}

/* The elements of the piece that this rank holds. */
static size_t own_count(const tw_piece *piece)
{
    const tw_span share = {0, piece->tensor->share_count};
    return tw_overlap(share, (tw_span){piece->first, piece->length}).count;
}

static talweg_status load_params(const tw_relay *relay, const tw_bay *bay, const tw_piece *piece)
{
    const talweg_tensor *tensor = piece->tensor;
    const talweg_view view = tw_view(tensor, ROLE_PARAM);
    const size_t size = travelling_size(tensor, PARAMS);
    return tw_copy_bytes(relay->device, bay->mine.buffer, piece->at, view.buffer,
                         (view.offset + tensor->share_begin + piece->first) * size,
                         own_count(piece) * size);
}

static talweg_status unload_sums(const tw_relay *relay, const tw_bay *bay, const tw_piece *piece)
{
    const talweg_tensor *tensor = piece->tensor;
    return tw_copy_bytes(relay->device, tensor->bank->roles[ROLE_GRAD].handle,
                         (tensor->offsets[SPACE_STATE] + piece->first) * sizeof(float),
                         bay->mine.buffer, piece->at, own_count(piece) * sizeof(float));
}

talweg_status tw_load(const tw_relay *relay, const tw_bay *bay)
{
    for (size_t i = 0; i < bay->bucket.count; i++)
        TW_TRY((bay->cargo == GRADIENTS ? pack_gradient : load_params)(relay, bay,
                                                                       &bay->bucket.pieces[i]));
    return TALWEG_OK;
}

talweg_status tw_unload(const tw_relay *relay, const tw_bay *bay)
{
    for (size_t i = 0; i < bay->bucket.count; i++)
        TW_TRY((bay->cargo == GRADIENTS ? unload_sums : unpack_params)(relay, bay,
                                                                       &bay->bucket.pieces[i]));
    return TALWEG_OK;
}
