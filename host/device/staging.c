#include "device/staging.h"

#include <stdlib.h>
#include <string.h>

struct tw_upload {
    struct tw_upload *next;
    cl_event done;
    unsigned char data[];
};

talweg_status tw_enqueue_read(const talweg_device *device, cl_mem buffer, size_t offset, void *data,
                              size_t bytes, cl_event *done)
{
    return TW_CL(clEnqueueReadBuffer, device->queue, buffer, CL_FALSE, offset, bytes, data, 0, NULL,
                 done);
}

talweg_status tw_enqueue_write(const talweg_device *device, cl_mem buffer, size_t offset,
                               const void *data, size_t bytes, cl_event *done)
{
    return TW_CL(clEnqueueWriteBuffer, device->queue, buffer, CL_FALSE, offset, bytes, data, 0,
                 NULL, done);
}

/* The uploads form a ring in the queue's order: the device holds the newest, which leads to the
 * oldest. */
static void add_upload(talweg_device *device, struct tw_upload *upload)
{
    struct tw_upload *newest = device->uploads;
    upload->next = newest ? newest->next : upload;
    if (newest)
        newest->next = upload;
    device->uploads = upload;
}

static void drop_oldest_upload(talweg_device *device)
{
    struct tw_upload *oldest = device->uploads->next;
    device->uploads->next = oldest->next;
    if (oldest == device->uploads)
        device->uploads = NULL;
    clReleaseEvent(oldest->done);
    free(oldest);
}

talweg_status tw_upload(talweg_device *device, cl_mem buffer, size_t offset, const void *data,
                        size_t bytes)
{
    if (bytes == 0)
        return TALWEG_OK;
    struct tw_upload *upload = malloc(sizeof *upload + bytes);
    if (!upload)
        return TW_OUT_OF_MEMORY();
    memcpy(upload->data, data, bytes);

    tw_lock(&device->lock);
    while (device->uploads && tw_has_ended(device->uploads->next->done))
        drop_oldest_upload(device);
    const talweg_status status =
        tw_enqueue_write(device, buffer, offset, upload->data, bytes, &upload->done);
    if (status == TALWEG_OK)
        add_upload(device, upload);
    else
        free(upload);
    tw_unlock(&device->lock);
    return status;
}

void tw_uploads_free(talweg_device *device)
{
    while (device->uploads)
        drop_oldest_upload(device);
}

talweg_status tw_map(const talweg_device *device, tw_mapping *mapping, cl_map_flags flags,
                     size_t offset, size_t bytes, cl_event *done)
{
    cl_int code;
    mapping->mapped = clEnqueueMapBuffer(device->queue, mapping->buffer, CL_FALSE, flags, offset,
                                         tw_max(bytes, 1), 0, NULL, done, &code);
    return tw_cl_status(code, "clEnqueueMapBuffer");
}

talweg_status tw_unmap(const talweg_device *device, tw_mapping *mapping)
{
    if (mapping->mapped)
        TW_TRY(TW_CL(clEnqueueUnmapMemObject, device->queue, mapping->buffer, mapping->mapped, 0,
                     NULL, NULL));
    mapping->mapped = NULL;
    return TALWEG_OK;
}
