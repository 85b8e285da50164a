/* Moving bytes between the host and the device without waiting. Offsets are in bytes. */
#ifndef TW_DEVICE_STAGING_H
#define TW_DEVICE_STAGING_H

#include "device/queue.h"

/* Host memory that the device can reach by itself: a buffer that stays mapped. */
typedef struct {
    cl_mem buffer;
    void *data;
} tw_pinned;

/* Neither waits for the device's queue. Releasing takes a zeroed tw_pinned too, and comes after the
 * last transfer has ended. */
talweg_status tw_pinned_create(tw_pinned *out, const talweg_device *device, size_t bytes);
void tw_pinned_release(const talweg_device *device, tw_pinned *memory);

/* `data` must stay until the command has ended. Unless it is pinned, a driver may wait for the
 * queue here, as NVIDIA's does. `done` may be NULL. */
talweg_status tw_enqueue_read(talweg_device *device, cl_mem buffer, size_t offset, void *data,
                              size_t bytes, cl_event *done);
talweg_status tw_enqueue_write(talweg_device *device, cl_mem buffer, size_t offset,
                               const void *data, size_t bytes, cl_event *done);

/* Writes from a pinned copy of `data`. It allocates only when more is under way than ever before.
 */
talweg_status tw_upload(talweg_device *device, cl_mem buffer, size_t offset, const void *data,
                        size_t bytes);
talweg_status tw_uploads_create(talweg_device *device);
/* Only once the queue is finished. */
void tw_uploads_free(talweg_device *device);

/* A buffer that the host can reach by mapping it. */
typedef struct {
    cl_mem buffer;
    void *mapped; /* NULL while the device has it */
} tw_mapping;

/* The memory is there once `done` has ended, or without that, a later command. */
talweg_status tw_map(talweg_device *device, tw_mapping *mapping, cl_map_flags flags, size_t offset,
                     size_t bytes, cl_event *done);
talweg_status tw_unmap(talweg_device *device, tw_mapping *mapping);

#endif
