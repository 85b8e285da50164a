#include "device/staging.h"

#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_BYTES = 1 << 20,
    UPLOAD_ALIGNMENT = 64
};

/* Uploads are copied into a block one after another, and it starts over once all have left it. */
typedef struct tw_upload_block {
    struct tw_upload_block *next;
    tw_pinned memory;
    size_t used;
    cl_event last; /* the newest upload from it; NULL while it is empty */
} upload_block;

talweg_status tw_pinned_create(tw_pinned *out, const talweg_device *device, size_t bytes)
{
    cl_int code;
    cl_mem buffer = clCreateBuffer(device->context, CL_MEM_ALLOC_HOST_PTR, bytes, NULL, &code);
    TW_TRY(tw_cl_status(code, "clCreateBuffer"));
    void *data = clEnqueueMapBuffer(device->pinning_queue, buffer, CL_TRUE,
                                    CL_MAP_READ | CL_MAP_WRITE, 0, bytes, 0, NULL, NULL, &code);
    if (code == CL_SUCCESS)
        *out = (tw_pinned){buffer, data};
    else
        clReleaseMemObject(buffer);
    return tw_cl_status(code, "clEnqueueMapBuffer");
}

void tw_pinned_release(const talweg_device *device, tw_pinned *memory)
{
    if (!memory->buffer)
        return;
    clEnqueueUnmapMemObject(device->pinning_queue, memory->buffer, memory->data, 0, NULL, NULL);
    clFlush(device->pinning_queue);
    clReleaseMemObject(memory->buffer);
    *memory = (tw_pinned){0};
}

talweg_status tw_enqueue_read(talweg_device *device, cl_mem buffer, size_t offset, void *data,
                              size_t bytes, cl_event *done)
{
    return TW_ENQUEUE(clEnqueueReadBuffer, device, buffer, CL_FALSE, offset, bytes, data, 0, NULL,
                      done);
}

talweg_status tw_enqueue_write(talweg_device *device, cl_mem buffer, size_t offset,
                               const void *data, size_t bytes, cl_event *done)
{
    return TW_ENQUEUE(clEnqueueWriteBuffer, device, buffer, CL_FALSE, offset, bytes, data, 0, NULL,
                      done);
}

static talweg_status create_block(upload_block **out, const talweg_device *device)
{
    upload_block *block = calloc(1, sizeof *block);
    if (!block)
        return TW_OUT_OF_MEMORY();
    const talweg_status status = tw_pinned_create(&block->memory, device, BLOCK_BYTES);
    if (status == TALWEG_OK)
        *out = block;
    else
        free(block);
    return status;
}

static bool has_room(upload_block *block, size_t bytes)
{
    if (block->last && tw_has_ended(block->last)) {
        tw_drop_event(&block->last);
        block->used = 0;
    }
    return bytes <= BLOCK_BYTES - block->used;
}

static talweg_status upload_piece(talweg_device *device, cl_mem buffer, size_t offset,
                                  const void *data, size_t bytes)
{
    upload_block **link = &device->uploads;
    while (*link && !has_room(*link, bytes))
        link = &(*link)->next;
    if (!*link)
        TW_TRY(create_block(link, device));

    upload_block *block = *link;
    const void *copy = memcpy((char *)block->memory.data + block->used, data, bytes);
    cl_event done;
    TW_TRY(tw_enqueue_write(device, buffer, offset, copy, bytes, &done));
    tw_drop_event(&block->last);
    block->last = done;
    block->used += tw_round_up(bytes, UPLOAD_ALIGNMENT);
    return TALWEG_OK;
}

talweg_status tw_upload(talweg_device *device, cl_mem buffer, size_t offset, const void *data,
                        size_t bytes)
{
    talweg_status status = TALWEG_OK;
    for (size_t sent = 0; sent < bytes && status == TALWEG_OK; sent += BLOCK_BYTES) {
        tw_lock(&device->lock);
        status = upload_piece(device, buffer, offset + sent, (const char *)data + sent,
                              tw_min(bytes - sent, BLOCK_BYTES));
        tw_unlock(&device->lock);
    }
    return status;
}

talweg_status tw_uploads_create(talweg_device *device)
{
    cl_int code;
    device->pinning_queue = clCreateCommandQueue(device->context, device->info.id, 0, &code);
    TW_TRY(tw_cl_status(code, "clCreateCommandQueue"));
    return create_block(&device->uploads, device);
}

void tw_uploads_free(talweg_device *device)
{
    while (device->uploads) {
        upload_block *block = device->uploads;
        device->uploads = block->next;
        tw_drop_event(&block->last);
        tw_pinned_release(device, &block->memory);
        free(block);
    }
    if (!device->pinning_queue)
        return;
    clFinish(device->pinning_queue);
    clReleaseCommandQueue(device->pinning_queue);
}

talweg_status tw_map(talweg_device *device, tw_mapping *mapping, cl_map_flags flags, size_t offset,
                     size_t bytes, cl_event *done)
{
    cl_int code;
    mapping->mapped = clEnqueueMapBuffer(tw_open_queue(device), mapping->buffer, CL_FALSE, flags,
                                         offset, tw_max(bytes, 1), 0, NULL, done, &code);
    return tw_count_command(device, tw_cl_status(code, "clEnqueueMapBuffer"));
}

talweg_status tw_unmap(talweg_device *device, tw_mapping *mapping)
{
    if (mapping->mapped)
        TW_TRY(TW_ENQUEUE(clEnqueueUnmapMemObject, device, mapping->buffer, mapping->mapped, 0,
                          NULL, NULL));
    mapping->mapped = NULL;
    return TALWEG_OK;
}
