/* Carries buckets between the device and the other ranks, through two staging buffers in pinned
 * memory. While the host is in one bucket's collective, the device unpacks the one before, runs
 * whatever was enqueued in between, and packs the next. CPUs take turns with MPI instead. */
#ifndef TW_SHARD_PIPELINE_H
#define TW_SHARD_PIPELINE_H

#include "device/buffer.h"
#include "device/kernel.h"
#include "shard/buckets.h"
#include "shard/communicator.h"

typedef enum {
    GRADIENTS, /* from every rank's "grad" to the sum over its share, in the bank */
    PARAMS     /* from each share of "param" to the other ranks */
} tw_payload;

typedef struct {
    tw_mapping all, mine; /* every lane, and this rank's */
    tw_buffer direct[2];  /* behind those two, if the pipeline is direct */
    cl_event packed;      /* NULL unless a bucket waits here */
    tw_bucket bucket;
    tw_payload payload;
    int *counts, *offsets; /* of the lanes, in bytes */
} tw_staging;

typedef struct {
    talweg_device *device;
    tw_communicator *comm;
    size_t tile_size, lane_bytes;
    tw_kernel pack, unpack;
    tw_staging stagings[2];
    bool overlaps; /* unless all ranks have CPUs, whose kernels would take cores from MPI */
    /* The host moves the bytes itself wherever it reaches them. Handing that to a driver's threads
     * and waiting for them would take longer than the collectives do. */
    bool is_direct;
    unsigned next;
    float weight; /* of this rank's gradients */
} tw_pipeline;

/* It leaves the pipeline ready to release, even if it fails. */
talweg_status tw_pipeline_create(tw_pipeline *out, talweg_device *device, tw_profile profile,
                                 tw_communicator *comm, size_t lane_length, bool overlaps);
void tw_pipeline_release(tw_pipeline *pipeline);

/* Starts packing a bucket, and then delivers the one before, or without overlap this one. */
talweg_status tw_pipeline_send(tw_pipeline *pipeline, tw_bucket bucket, tw_payload payload);
/* Delivers the last bucket. What is enqueued after a delivery sees its result. */
talweg_status tw_pipeline_flush(tw_pipeline *pipeline);
/* Drops what a failure has left on its way. */
void tw_pipeline_abandon(tw_pipeline *pipeline);

/* These two need an empty pipeline, and leave it so. */

/* Gives the tensor the parameters that it has on rank 0. */
talweg_status tw_pipeline_broadcast(tw_pipeline *pipeline, const talweg_tensor *tensor);
/* Gives the bank a mask of the rows that any rank lets through. */
talweg_status tw_pipeline_unite_masks(tw_pipeline *pipeline, const talweg_tensor *tensor);

#endif
