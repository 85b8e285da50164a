/* Carries buckets between the device and the other ranks, through two bays of pinned host memory.
 * While the host is in one bucket's collective, the device unloads the one before, runs whatever
 * was enqueued in between, and loads the next. */
#ifndef TW_SHARD_RELAY_H
#define TW_SHARD_RELAY_H

#include "device/kernel.h"
#include "shard/buckets.h"
#include "shard/team.h"

typedef enum {
    GRADIENTS, /* from every rank's "grad" to the sum over its share, in the bank */
    PARAMS     /* from each share of "param" to the other ranks */
} tw_cargo;

typedef struct {
    tw_mapping all, mine; /* every lane, and this rank's */
    cl_event loaded;      /* NULL unless a bucket waits here */
    tw_bucket bucket;
    tw_cargo cargo;
    int *counts, *offsets; /* of the lanes, in bytes */
} tw_bay;

typedef struct {
    talweg_device *device;
    tw_team *team;
    size_t tile_size, lane_bytes;
    tw_kernel pack, unpack;
    tw_bay bays[2];
    bool overlaps; /* a CPU does not: its kernels would take cores from the collective */
    unsigned next;
    float weight; /* of this rank's gradients */
} tw_relay;

/* It leaves the relay ready to release, even if it fails. */
talweg_status tw_relay_create(tw_relay *out, talweg_device *device, tw_profile profile,
                              tw_team *team, size_t lane_length);
void tw_relay_release(tw_relay *relay);

/* Starts loading a bucket, and then delivers the one before, or without overlap this one. */
talweg_status tw_relay_send(tw_relay *relay, tw_bucket bucket, tw_cargo cargo);
/* Delivers the last bucket. What is enqueued after a delivery sees its result. */
talweg_status tw_relay_flush(tw_relay *relay);
/* Drops what a failure has left on its way. */
void tw_relay_abandon(tw_relay *relay);

/* These two need an empty relay, and leave it so. */

/* Gives the tensor the parameters that it has on rank 0. */
talweg_status tw_relay_broadcast(tw_relay *relay, const talweg_tensor *tensor);
/* Gives the bank a mask of the rows that any rank lets through. */
talweg_status tw_relay_unite_masks(tw_relay *relay, const talweg_tensor *tensor);

#endif
