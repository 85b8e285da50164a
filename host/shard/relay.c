#include "shard/relay.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "shard/cargo.h"
#include "store/bank.h"
#include "store/format.h"

static talweg_status hand_back(const tw_relay *relay, tw_bay *bay)
{
    tw_drop_event(&bay->loaded);
    TW_TRY(tw_unmap(relay->device, &bay->all));
    return tw_unmap(relay->device, &bay->mine);
}

talweg_status tw_relay_create(tw_relay *out, talweg_device *device, tw_profile profile,
                              tw_team *team, size_t lane_length)
{
    *out = (tw_relay){.device = device,
                      .team = team,
                      .lane_bytes = lane_length * sizeof(float),
                      .overlaps = profile.gpu};
    for (tw_bay *bay = out->bays; bay < out->bays + TW_COUNT(out->bays); bay++) {
        TW_TRY(tw_create_memory(&bay->all.buffer, device, CL_MEM_ALLOC_HOST_PTR,
                                team->place.size * out->lane_bytes, NULL));
        TW_TRY(tw_create_memory(&bay->mine.buffer, device, CL_MEM_ALLOC_HOST_PTR, out->lane_bytes,
                                NULL));
        bay->counts = calloc(team->place.size, sizeof *bay->counts);
        bay->offsets = calloc(team->place.size, sizeof *bay->offsets);
        if (!bay->counts || !bay->offsets)
            return TW_OUT_OF_MEMORY();
    }
    return tw_compile_cargo(out, profile);
}

void tw_relay_release(tw_relay *relay)
{
    tw_relay_abandon(relay);
    for (tw_bay *bay = relay->bays; bay < relay->bays + TW_COUNT(relay->bays); bay++) {
        tw_release_memory(bay->all.buffer);
        tw_release_memory(bay->mine.buffer);
        free(bay->counts);
        free(bay->offsets);
    }
    tw_kernel_release(&relay->pack);
    tw_kernel_release(&relay->unpack);
}

void tw_relay_abandon(tw_relay *relay)
{
    for (size_t i = 0; i < TW_COUNT(relay->bays); i++)
        hand_back(relay, &relay->bays[i]);
}

static talweg_status communicate(tw_team *team, tw_bay *bay)
{
    if (bay->cargo == PARAMS)
        return tw_all_gather(team, bay->mine.mapped, bay->all.mapped, bay->counts, bay->offsets);
    for (int lane = 0; lane < team->place.size; lane++)
        team->counts[lane] = bay->counts[lane] / (int)sizeof(float);
    return tw_reduce_scatter(team, bay->all.mapped, bay->mine.mapped, team->counts);
}

static talweg_status deliver(tw_relay *relay, tw_bay *bay)
{
    if (!bay->loaded)
        return TALWEG_OK;
    /* Waiting need not start the commands that are behind the event. */
    TW_TRY(tw_flush(relay->device));
    TW_TRY(tw_await(bay->loaded));
    TW_TRY(communicate(relay->team, bay));
    TW_TRY(hand_back(relay, bay));
    return tw_unload(relay, bay);
}

talweg_status tw_relay_flush(tw_relay *relay)
{
    return deliver(relay, &relay->bays[!relay->next]);
}

/* Where the host reaches the bank for free, a bucket that is one unpadded piece needs no bay. The
 * other ranks see the same collective either way. */
static bool gathers_in_place(const tw_relay *relay, const tw_bay *bay)
{
    const tw_piece *piece = bay->bucket.pieces;
    const talweg_tensor *tensor = piece->tensor;
    const size_t last_lane = (relay->team->place.size - 1) * tensor->share_stride;
    return !relay->overlaps && relay->device->info.shares_host_memory && bay->cargo == PARAMS &&
           bay->bucket.count == 1 && tensor->sharing == SHARED_EVENLY &&
           !(tensor->bound & ROLE_BIT(ROLE_PARAM)) && tensor->count <= INT_MAX / sizeof(float) &&
           last_lane + piece->first + piece->length <= tensor->count;
}

static talweg_status gather_in_place(const tw_relay *relay, const tw_bay *bay)
{
    const talweg_tensor *tensor = bay->bucket.pieces->tensor;
    const talweg_view view = tw_view(tensor, ROLE_PARAM);
    const size_t size = tw_element_size(tensor->formats[ROLE_PARAM]);
    for (int lane = 0; lane < relay->team->place.size; lane++)
        bay->offsets[lane] =
            (int)((lane * tensor->share_stride + bay->bucket.pieces->first) * size);
    tw_mapping params = {view.buffer};
    TW_TRY(tw_map(relay->device, &params, CL_MAP_READ | CL_MAP_WRITE, view.offset * size,
                  tensor->count * size, NULL));
    talweg_status status = tw_finish(relay->device);
    if (status == TALWEG_OK)
        status = tw_all_gather(relay->team, NULL, params.mapped, bay->counts, bay->offsets);
    TW_TRY(tw_unmap(relay->device, &params));
    return status;
}

talweg_status tw_relay_send(tw_relay *relay, tw_bucket bucket, tw_cargo cargo)
{
    tw_bay *bay = &relay->bays[relay->next];
    bay->bucket = bucket;
    bay->cargo = cargo;
    const size_t bytes = tw_stow(relay, bay);
    if (bytes > 0 && gathers_in_place(relay, bay))
        return gather_in_place(relay, bay);
    if (bytes > 0) {
        const cl_map_flags out = CL_MAP_READ, in = CL_MAP_WRITE_INVALIDATE_REGION;
        TW_TRY(tw_load(relay, bay));
        TW_TRY(tw_map(relay->device, &bay->all, cargo == GRADIENTS ? out : in, 0, bytes, NULL));
        TW_TRY(tw_map(relay->device, &bay->mine, cargo == GRADIENTS ? in : out, 0,
                      bay->counts[relay->team->place.rank], &bay->loaded));
    }
    if (!relay->overlaps)
        return deliver(relay, bay);
    TW_TRY(tw_relay_flush(relay));
    relay->next = !relay->next;
    return TALWEG_OK;
}

typedef struct {
    cl_mem buffer;
    size_t offset; /* in bytes */
} address;

typedef talweg_status collective(tw_team *team, void *data, size_t bytes);

/* Takes bytes through a collective that works in place. A NULL buffer gives zeros. The bays spare
 * the caller's buffers any access from the host. */
static talweg_status pass_through(tw_relay *relay, collective *call, address from, address to,
                                  size_t bytes)
{
    tw_bay *bay = relay->bays;
    const size_t room = relay->team->place.size * relay->lane_bytes;
    for (size_t done = 0; done < bytes; done += room) {
        const size_t part = tw_min(bytes - done, room);
        TW_TRY(tw_copy_bytes(relay->device, bay->all.buffer, 0, from.buffer, from.offset + done,
                             from.buffer ? part : 0));
        TW_TRY(tw_map(relay->device, &bay->all, CL_MAP_READ | CL_MAP_WRITE, 0, part, &bay->loaded));
        TW_TRY(tw_await(bay->loaded));
        if (!from.buffer)
            memset(bay->all.mapped, 0, part);
        TW_TRY(call(relay->team, bay->all.mapped, part));
        TW_TRY(hand_back(relay, bay));
        TW_TRY(tw_copy_bytes(relay->device, to.buffer, to.offset + done, bay->all.buffer, 0, part));
    }
    return TALWEG_OK;
}

talweg_status tw_relay_broadcast(tw_relay *relay, const talweg_tensor *tensor)
{
    const talweg_view view = tw_view(tensor, ROLE_PARAM);
    const size_t size = tw_element_size(tensor->formats[ROLE_PARAM]);
    const address params = {view.buffer, view.offset * size};
    return pass_through(relay, tw_broadcast, params, params, tensor->count * size);
}

static talweg_status unite(tw_team *team, void *flags, size_t count)
{
    return tw_all_reduce(team, flags, count, TALWEG_OR_OF_BYTES);
}

talweg_status tw_relay_unite_masks(tw_relay *relay, const talweg_tensor *tensor)
{
    const talweg_view view = tw_view(tensor, ROLE_ROWS);
    const address own = {tw_contributes(relay, tensor) ? view.buffer : NULL, view.offset};
    const address united = {tensor->bank->roles[ROLE_ROWS].handle, tensor->offsets[ROLE_ROWS]};
    return pass_through(relay, unite, own, united, tw_row_count(tensor));
}
