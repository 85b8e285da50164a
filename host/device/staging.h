/* Moving bytes between the host and the device without waiting. Offsets are in bytes. */
#ifndef TW_DEVICE_STAGING_H
#define TW_DEVICE_STAGING_H

#include "device/queue.h"

/* `data` must stay until the command has ended. `done` may be NULL. */
talweg_status tw_enqueue_read(const talweg_device *device, cl_mem buffer, size_t offset, void *data,
                              size_t bytes, cl_event *done);
talweg_status tw_enqueue_write(const talweg_device *device, cl_mem buffer, size_t offset,
                               const void *data, size_t bytes, cl_event *done);

/* Writes from a private copy of `data`. */
talweg_status tw_upload(talweg_device *device, cl_mem buffer, size_t offset, const void *data,
                        size_t bytes);
/* Only once the queue is finished. */
void tw_uploads_free(talweg_device *device);

/* A buffer that the host can reach by mapping it. */
typedef struct {
    cl_mem buffer;
    void *mapped; /* NULL while the device has it */
} tw_mapping;

/* The memory is there once `done` has ended, or without that, a later command. */
talweg_status tw_map(const talweg_device *device, tw_mapping *mapping, cl_map_flags flags,
                     size_t offset, size_t bytes, cl_event *done);
talweg_status tw_unmap(const talweg_device *device, tw_mapping *mapping);

#endif
