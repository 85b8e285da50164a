#include "shard/pipeline.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "shard/pack.h"
#include "store/bank.h"
#include "store/format.h"

static talweg_status hand_back(const tw_pipeline *pipeline, tw_staging *staging)
{
    tw_drop_event(&staging->packed);
    TW_TRY(tw_unmap(pipeline->device, &staging->all));
    return tw_unmap(pipeline->device, &staging->mine);
}

static talweg_status create_staging(tw_mapping *out, tw_buffer *direct, const tw_pipeline *pipeline,
                                    size_t bytes)
{
    if (!pipeline->is_direct)
        return tw_create_memory(&out->buffer, pipeline->device, CL_MEM_ALLOC_HOST_PTR, bytes, NULL);
    TW_TRY(tw_buffer_create(direct, pipeline->device, bytes));
    TW_TRY(tw_retain_memory(direct->handle));
    out->buffer = direct->handle;
    return TALWEG_OK;
}

talweg_status tw_pipeline_create(tw_pipeline *out, talweg_device *device, tw_profile profile,
                                 tw_communicator *comm, size_t lane_length, bool overlaps)
{
    *out = (tw_pipeline){.device = device,
                         .comm = comm,
                         .lane_bytes = lane_length * sizeof(float),
                         .overlaps = overlaps,
                         .is_direct = !overlaps && device->is_coherent};
    for (tw_staging *staging = out->stagings; staging < out->stagings + TW_COUNT(out->stagings);
         staging++) {
        TW_TRY(create_staging(&staging->all, &staging->direct[0], out,
                              comm->place.size * out->lane_bytes));
        TW_TRY(create_staging(&staging->mine, &staging->direct[1], out, out->lane_bytes));
        staging->counts = calloc(comm->place.size, sizeof *staging->counts);
        staging->offsets = calloc(comm->place.size, sizeof *staging->offsets);
        if (!staging->counts || !staging->offsets)
            return TW_OUT_OF_MEMORY();
    }
    return tw_compile_packing(out, profile);
}

void tw_pipeline_release(tw_pipeline *pipeline)
{
    tw_pipeline_abandon(pipeline);
    for (tw_staging *staging = pipeline->stagings;
         staging < pipeline->stagings + TW_COUNT(pipeline->stagings); staging++) {
        tw_release_memory(staging->all.buffer);
        tw_release_memory(staging->mine.buffer);
        for (size_t i = 0; pipeline->is_direct && i < TW_COUNT(staging->direct); i++)
            tw_buffer_release(pipeline->device, &staging->direct[i]);
        free(staging->counts);
        free(staging->offsets);
    }
    tw_kernel_release(&pipeline->pack);
    tw_kernel_release(&pipeline->unpack);
}

void tw_pipeline_abandon(tw_pipeline *pipeline)
{
    for (size_t i = 0; i < TW_COUNT(pipeline->stagings); i++)
        hand_back(pipeline, &pipeline->stagings[i]);
}

static talweg_status communicate(tw_communicator *comm, const tw_staging *staging, char *all,
                                 void *mine)
{
    if (staging->payload == PARAMS) {
        const int rank = comm->place.rank;
        memcpy(all + staging->offsets[rank], mine, staging->counts[rank]);
        return tw_all_gather(comm, all, staging->counts, staging->offsets);
    }
    for (int lane = 0; lane < comm->place.size; lane++)
        comm->counts[lane] = staging->counts[lane] / (int)sizeof(float);
    return tw_reduce_scatter(comm, (const float *)all, mine, comm->counts);
}

/* The sums of a bucket that is one unpadded piece need no staging buffer. Otherwise this is NULL.
 */
static talweg_status reach_sums(char **out, const tw_pipeline *pipeline, const tw_staging *staging)
{
    const tw_piece *piece = staging->bucket.pieces;
    const talweg_tensor *tensor = piece->tensor;
    *out = NULL;
    if (staging->payload == GRADIENTS && staging->bucket.count == 1 &&
        piece->first + piece->length <= tensor->layout.span.count)
        TW_TRY(tw_reach_memory(out, pipeline->device, tensor->bank->roles[ROLE_GRAD].handle));
    if (*out)
        *out += (tensor->offsets[SPACE_STATE] + piece->first) * sizeof(float);
    return TALWEG_OK;
}

static talweg_status send_directly(const tw_pipeline *pipeline, const tw_staging *staging)
{
    char *all, *mine;
    TW_TRY(tw_pack(pipeline, staging));
    TW_TRY(tw_reach_memory(&all, pipeline->device, staging->all.buffer));
    TW_TRY(reach_sums(&mine, pipeline, staging));
    if (mine)
        return communicate(pipeline->comm, staging, all, mine);
    TW_TRY(tw_reach_memory(&mine, pipeline->device, staging->mine.buffer));
    TW_TRY(communicate(pipeline->comm, staging, all, mine));
    return tw_unpack(pipeline, staging);
}

static talweg_status deliver(tw_pipeline *pipeline, tw_staging *staging)
{
    if (!staging->packed)
        return TALWEG_OK;
    /* Waiting need not start the commands that are behind the event. */
    TW_TRY(tw_flush(pipeline->device));
    TW_TRY(tw_await(staging->packed));
    TW_TRY(communicate(pipeline->comm, staging, staging->all.mapped, staging->mine.mapped));
    TW_TRY(hand_back(pipeline, staging));
    return tw_unpack(pipeline, staging);
}

talweg_status tw_pipeline_flush(tw_pipeline *pipeline)
{
    return deliver(pipeline, &pipeline->stagings[!pipeline->next]);
}

/* Where the host reaches the bank for free, a bucket that is one unpadded piece needs no staging
 * buffer. The other ranks see the same collective either way. */
static bool gathers_in_place(const tw_pipeline *pipeline, const tw_staging *staging)
{
    const tw_piece *piece = staging->bucket.pieces;
    const talweg_tensor *tensor = piece->tensor;
    const size_t last_lane = (pipeline->comm->place.size - 1) * tw_share_of(tensor)->stride;
    return !pipeline->overlaps && pipeline->device->info.shares_host_memory &&
           staging->payload == PARAMS && staging->bucket.count == 1 &&
           tw_share_of(tensor)->sharing == SHARED_EVENLY &&
           !(tensor->layout.bound & ROLE_BIT(ROLE_PARAM)) &&
           tensor->count <= INT_MAX / sizeof(float) &&
           last_lane + piece->first + piece->length <= tensor->count;
}

static talweg_status gather_in_place(const tw_pipeline *pipeline, const tw_staging *staging)
{
    const talweg_tensor *tensor = staging->bucket.pieces->tensor;
    const talweg_view view = tw_view(tensor, ROLE_PARAM);
    const size_t size = tw_element_size(tensor->layout.formats[ROLE_PARAM]);
    for (int lane = 0; lane < pipeline->comm->place.size; lane++)
        staging->offsets[lane] =
            (int)((lane * tw_share_of(tensor)->stride + staging->bucket.pieces->first) * size);
    char *memory;
    TW_TRY(tw_reach_memory(&memory, pipeline->device, view.buffer));
    if (memory)
        return tw_all_gather(pipeline->comm, memory + view.offset * size, staging->counts,
                             staging->offsets);
    tw_mapping params = {view.buffer};
    TW_TRY(tw_map(pipeline->device, &params, CL_MAP_READ | CL_MAP_WRITE, view.offset * size,
                  tensor->count * size, NULL));
    talweg_status status = tw_finish(pipeline->device);
    if (status == TALWEG_OK)
        status = tw_all_gather(pipeline->comm, params.mapped, staging->counts, staging->offsets);
    TW_TRY(tw_unmap(pipeline->device, &params));
    return status;
}

talweg_status tw_pipeline_send(tw_pipeline *pipeline, tw_bucket bucket, tw_payload payload)
{
    tw_staging *staging = &pipeline->stagings[pipeline->next];
    staging->bucket = bucket;
    staging->payload = payload;
    const size_t bytes = tw_lay_out_lanes(pipeline, staging);
    if (bytes > 0 && gathers_in_place(pipeline, staging))
        return gather_in_place(pipeline, staging);
    if (bytes > 0 && pipeline->is_direct)
        return send_directly(pipeline, staging);
    if (bytes > 0) {
        const cl_map_flags out = CL_MAP_READ, in = CL_MAP_WRITE_INVALIDATE_REGION;
        TW_TRY(tw_pack(pipeline, staging));
        TW_TRY(tw_map(pipeline->device, &staging->all, payload == GRADIENTS ? out : in, 0, bytes,
                      NULL));
        TW_TRY(tw_map(pipeline->device, &staging->mine, payload == GRADIENTS ? in : out, 0,
                      staging->counts[pipeline->comm->place.rank], &staging->packed));
    }
    if (!pipeline->overlaps)
        return deliver(pipeline, staging);
    TW_TRY(tw_pipeline_flush(pipeline));
    pipeline->next = !pipeline->next;
    return TALWEG_OK;
}

typedef struct {
    cl_mem buffer;
    size_t offset; /* in bytes */
} address;

typedef talweg_status collective(tw_communicator *comm, void *data, size_t bytes);

/* Takes bytes through a collective that works in place. A NULL buffer gives zeros. The staging
 * buffers spare the caller's buffers any access from the host. */
static talweg_status pass_through(tw_pipeline *pipeline, collective *call, address from, address to,
                                  size_t bytes)
{
    tw_staging *staging = pipeline->stagings;
    const size_t room = pipeline->comm->place.size * pipeline->lane_bytes;
    for (size_t done = 0; done < bytes; done += room) {
        const size_t part = tw_min(bytes - done, room);
        TW_TRY(tw_copy_bytes(pipeline->device, staging->all.buffer, 0, from.buffer,
                             from.offset + done, from.buffer ? part : 0));
        TW_TRY(tw_map(pipeline->device, &staging->all, CL_MAP_READ | CL_MAP_WRITE, 0, part,
                      &staging->packed));
        TW_TRY(tw_await(staging->packed));
        if (!from.buffer)
            memset(staging->all.mapped, 0, part);
        TW_TRY(call(pipeline->comm, staging->all.mapped, part));
        TW_TRY(hand_back(pipeline, staging));
        TW_TRY(tw_copy_bytes(pipeline->device, to.buffer, to.offset + done, staging->all.buffer, 0,
                             part));
    }
    return TALWEG_OK;
}

talweg_status tw_pipeline_broadcast(tw_pipeline *pipeline, const talweg_tensor *tensor)
{
    const talweg_view view = tw_view(tensor, ROLE_PARAM);
    const size_t size = tw_element_size(tensor->layout.formats[ROLE_PARAM]);
    const address params = {view.buffer, view.offset * size};
    return pass_through(pipeline, tw_broadcast, params, params, tensor->count * size);
}

static talweg_status unite(tw_communicator *comm, void *flags, size_t count)
{
    return tw_all_reduce(comm, flags, count, TALWEG_OR_OF_BYTES);
}

talweg_status tw_pipeline_unite_masks(tw_pipeline *pipeline, const talweg_tensor *tensor)
{
    const talweg_view view = tw_view(tensor, ROLE_ROWS);
    const address own = {tw_contributes(pipeline, tensor) ? view.buffer : NULL, view.offset};
    const address united = {tensor->bank->roles[ROLE_ROWS].handle, tensor->offsets[ROLE_ROWS]};
    return pass_through(pipeline, unite, own, united, tw_row_count(tensor));
}
