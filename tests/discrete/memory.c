/* The device's memory is its own, and the host reaches it only by transfers. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "discrete/card.h"
#include "discrete/parts.h"

/* A map is a read into memory of its own, and an unmap a write from there. */
typedef struct mapping {
    struct mapping *next;
    size_t offset, size;
    bool pinned, written;
    void *data;
} mapping;

const cl_icd_dispatch *card_driver;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mapping *mappings;
static atomic_long pageable_transfers;

void card_install(void)
{
    setenv("OPENCL_LAYERS", CARD_PATH, 1);
}

long card_take_pageable_transfers(void)
{
    return atomic_exchange(&pageable_transfers, 0);
}

static void *garbage(size_t size)
{
    void *memory = malloc(size);
    return memory ? memset(memory, 0xFF, size) : NULL;
}

/* The link to the mapping that holds `address`, or else the list's end. */
static mapping **find(const void *address)
{
    mapping **link = &mappings;
    while (*link && (uintptr_t)address - (uintptr_t)(*link)->data >= (*link)->size)
        link = &(*link)->next;
    return link;
}

static void count_transfer(cl_bool blocks, const void *data)
{
    pthread_mutex_lock(&lock);
    const mapping *map = *find(data);
    pageable_transfers += !blocks && !(map && map->pinned);
    pthread_mutex_unlock(&lock);
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset,
                          size_t size, void *data, WAIT_LIST)
{
    count_transfer(blocks, data);
    return card_delayed.clEnqueueReadBuffer(queue, buffer, blocks, offset, size, data, n, list,
                                            event);
}

static cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset,
                           size_t size, const void *data, WAIT_LIST)
{
    count_transfer(blocks, data);
    return card_delayed.clEnqueueWriteBuffer(queue, buffer, blocks, offset, size, data, n, list,
                                             event);
}

static cl_int fill_buffer(cl_command_queue queue, cl_mem buffer, const void *pattern,
                          size_t pattern_size, size_t offset, size_t size, WAIT_LIST)
{
    if (event)
        return card_delayed.clEnqueueFillBuffer(queue, buffer, pattern, pattern_size, offset, size,
                                                n, list, event);
    fputs("discrete card: a fill returns no event, which breaks Apple's driver\n", stderr);
    return CL_INVALID_EVENT;
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *data,
                            cl_int *code)
{
    void *filler = data ? NULL : garbage(size);
    cl_mem buffer = card_driver->clCreateBuffer(
        context, (flags & ~(cl_mem_flags)CL_MEM_USE_HOST_PTR) | CL_MEM_COPY_HOST_PTR, size,
        data ? data : filler, code);
    free(filler);
    return buffer;
}

static void *map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, cl_map_flags flags,
                        size_t offset, size_t size, WAIT_LIST, cl_int *code)
{
    cl_mem_flags kind = 0;
    card_driver->clGetMemObjectInfo(buffer, CL_MEM_FLAGS, sizeof kind, &kind, NULL);
    mapping *map = malloc(sizeof *map);
    void *data = garbage(size);
    if (!map || !data)
        abort();
    /* A map that invalidates its region has nothing to read, but is still a command. */
    static unsigned char discarded;
    const bool reads = !(flags & CL_MAP_WRITE_INVALIDATE_REGION);
    const cl_int result = card_delayed.clEnqueueReadBuffer(
        queue, buffer, blocks, offset, reads ? size : 1, reads ? data : &discarded, n, list, event);
    if (code)
        *code = result;
    if (result != CL_SUCCESS) {
        free(map);
        free(data);
        return NULL;
    }
    pthread_mutex_lock(&lock);
    *map =
        (mapping){mappings, offset, size, kind & CL_MEM_ALLOC_HOST_PTR, flags != CL_MAP_READ, data};
    mappings = map;
    pthread_mutex_unlock(&lock);
    return data;
}

static void free_mapping(cl_event unmapped, cl_int status, void *map)
{
    (void)unmapped, (void)status;
    free(((mapping *)map)->data);
    free(map);
}

static cl_int unmap(cl_command_queue queue, cl_mem buffer, void *data, WAIT_LIST)
{
    pthread_mutex_lock(&lock);
    mapping **link = find(data), *map = *link;
    if (map)
        *link = map->next;
    pthread_mutex_unlock(&lock);
    if (!map)
        return CL_INVALID_VALUE;

    cl_event done;
    const cl_int code =
        map->written ? card_delayed.clEnqueueWriteBuffer(queue, buffer, CL_FALSE, map->offset,
                                                         map->size, data, n, list, &done)
                     : card_delayed.clEnqueueMarkerWithWaitList(queue, n, list, &done);
    if (code != CL_SUCCESS)
        return code;
    card_driver->clSetEventCallback(done, CL_COMPLETE, free_mapping, map);
    if (!event)
        return card_driver->clReleaseEvent(done);
    *event = done;
    return CL_SUCCESS;
}

static cl_int get_device_info(cl_device_id device, cl_device_info key, size_t size, void *value,
                              size_t *used)
{
    const cl_int code = card_driver->clGetDeviceInfo(device, key, size, value, used);
    if (code == CL_SUCCESS && value && key == CL_DEVICE_HOST_UNIFIED_MEMORY)
        *(cl_bool *)value = CL_FALSE;
    return code;
}

const cl_icd_dispatch *layer_hooks(const cl_icd_dispatch *target)
{
    static cl_icd_dispatch hooks;
    card_driver = target;
    hooks = card_delayed;
    hooks.clCreateBuffer = create_buffer;
    hooks.clEnqueueReadBuffer = read_buffer;
    hooks.clEnqueueWriteBuffer = write_buffer;
    hooks.clEnqueueFillBuffer = fill_buffer;
    hooks.clEnqueueMapBuffer = map_buffer;
    hooks.clEnqueueUnmapMemObject = unmap;
    hooks.clGetDeviceInfo = get_device_info;
    return &hooks;
}
