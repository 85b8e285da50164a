#include "device/buffer.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "device/kernel.h"
#include "device/staging.h"

enum {
    CLEAR_UNIT = sizeof(cl_uint4),
    CLEAR_GROUP_SIZE = 256,
    ALIGNMENT = 128,      /* of OpenCL's largest type */
    HUGE_BUFFER = 4 << 20 /* bytes, which hold a whole huge page wherever they begin */
};

uint64_t tw_next_serial(void)
{
    static atomic_uint_least64_t last;
    return ++last;
}

talweg_status tw_check_room(const talweg_device *device, uint64_t bytes, const char *what)
{
    const uint64_t left = device->info.memory - tw_min(device->allocated, device->info.memory);
    if (bytes <= left)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_NO_MEMORY, "%s needs %s, but %s has %s left of its %s", what,
                   tw_format_bytes(bytes).text, device->info.name, tw_format_bytes(left).text,
                   tw_format_bytes(device->info.memory).text);
}

/* A kernel rather than clEnqueueFillBuffer, whose result Oclgrind takes for uninitialised. */
static talweg_status clear(talweg_device *device, tw_buffer buffer)
{
    tw_kernel kernel;
    TW_TRY(tw_kernel_create(&kernel, device, (tw_source){"common/clear.cl"}, "clear",
                            CLEAR_GROUP_SIZE));
    const cl_ulong units = buffer.bytes / CLEAR_UNIT;
    const tw_argument arguments[] = {TW_ARGUMENT(buffer.handle), TW_ARGUMENT(units)};
    const talweg_status status = tw_kernel_launch(
        device, &kernel, tw_divide_up(units, kernel.group_size), arguments, TW_COUNT(arguments));
    tw_kernel_release(&kernel);
    return status;
}

/* A CPU's driver maps the very memory that its kernels use. Huge pages spare them most misses of
 * the TLB, which are dear for sparse rows and in a virtual machine. */
static talweg_status advise_pages(talweg_device *device, tw_buffer buffer)
{
    if (buffer.bytes < HUGE_BUFFER || !(device->info.type & CL_DEVICE_TYPE_CPU))
        return TALWEG_OK;
    tw_mapping mapping = {buffer.handle};
    TW_TRY(tw_map(device, &mapping, CL_MAP_READ, 0, buffer.bytes, NULL));
    tw_prefer_huge_pages(mapping.mapped, buffer.bytes);
    return tw_unmap(device, &mapping);
}

uint64_t tw_buffer_size(uint64_t bytes)
{
    return tw_round_up(tw_max(bytes, 1), CLEAR_UNIT);
}

talweg_status tw_create_memory(cl_mem *out, const talweg_device *device, cl_mem_flags flags,
                               size_t bytes, void *host_memory)
{
    if (bytes > device->info.max_allocation)
        return TW_FAIL(TALWEG_NO_MEMORY, "a buffer of %s is past the limit of %s on %s",
                       tw_format_bytes(bytes).text,
                       tw_format_bytes(device->info.max_allocation).text, device->info.name);
    cl_int code;
    *out = clCreateBuffer(device->context, CL_MEM_READ_WRITE | flags, bytes, host_memory, &code);
    return tw_cl_status(code, "clCreateBuffer");
}

talweg_status tw_retain_memory(cl_mem buffer)
{
    return TW_CL(clRetainMemObject, buffer);
}

void tw_release_memory(cl_mem buffer)
{
    if (buffer)
        clReleaseMemObject(buffer);
}

static talweg_status open_in_slab(tw_buffer *buffer, const talweg_device *device)
{
    buffer->slab = buffer->allocator->allocate(buffer->bytes, buffer->allocator->user);
    if (!buffer->slab)
        return TW_FAIL(TALWEG_NO_MEMORY, "the host has no room for %s of state",
                       tw_format_bytes(buffer->bytes).text);
    if (buffer->bytes >= HUGE_BUFFER)
        tw_prefer_huge_pages(buffer->slab, buffer->bytes);
    tw_map_small_pages(buffer->slab, buffer->bytes);
    return tw_create_memory(&buffer->handle, device, CL_MEM_USE_HOST_PTR, buffer->bytes,
                            buffer->slab);
}

static void CL_CALLBACK free_block(cl_mem buffer, void *block)
{
    (void)buffer;
    free(block);
}

/* The block lasts until the driver is done with the buffer. A large one is cleared all the same:
 * Linux before 6.13 gives no huge page to memory that is read before it is written. */
static talweg_status open_in_heap(tw_buffer *buffer, talweg_device *device, bool is_written_first)
{
    char *block = calloc(buffer->bytes + ALIGNMENT, 1);
    if (!block)
        return TW_FAIL(TALWEG_NO_MEMORY, "the host is out of memory, and has no room for %s",
                       tw_format_bytes(buffer->bytes).text);
    char *data = block + -(uintptr_t)block % ALIGNMENT;
    talweg_status status =
        tw_create_memory(&buffer->handle, device, CL_MEM_USE_HOST_PTR, buffer->bytes, data);
    if (status == TALWEG_OK)
        status = TW_CL(clSetMemObjectDestructorCallback, buffer->handle, free_block, block);
    if (status != TALWEG_OK) {
        free(block);
        return status;
    }
    if (buffer->bytes < HUGE_BUFFER)
        return TALWEG_OK;
    tw_prefer_huge_pages(data, buffer->bytes);
    return is_written_first ? TALWEG_OK : clear(device, *buffer);
}

/* PoCL would otherwise allocate at the first use, where it aborts if the host has no room. */
static talweg_status open_on_device(tw_buffer *buffer, talweg_device *device, bool is_written_first)
{
    if (device->is_coherent && buffer->bytes <= device->info.max_allocation)
        return open_in_heap(buffer, device, is_written_first);
    const cl_mem_flags flags = device->info.type & CL_DEVICE_TYPE_CPU ? CL_MEM_ALLOC_HOST_PTR : 0;
    TW_TRY(tw_create_memory(&buffer->handle, device, flags, buffer->bytes, NULL));
    TW_TRY(advise_pages(device, *buffer));
    return clear(device, *buffer);
}

talweg_status tw_buffer_create_with(tw_buffer *out, talweg_device *device, size_t bytes,
                                    const talweg_allocator *allocator, bool is_written_first)
{
    tw_buffer buffer = {
        .bytes = tw_buffer_size(bytes), .serial = tw_next_serial(), .allocator = allocator};
    if (bytes <= device->info.max_allocation)
        TW_TRY(tw_check_room(device, buffer.bytes, "a buffer"));
    device->allocated += buffer.bytes;
    const talweg_status status = allocator ? open_in_slab(&buffer, device)
                                           : open_on_device(&buffer, device, is_written_first);
    if (status == TALWEG_OK)
        *out = buffer;
    else
        tw_buffer_release(device, &buffer);
    return status;
}

talweg_status tw_buffer_create(tw_buffer *out, talweg_device *device, size_t bytes)
{
    return tw_buffer_create_with(out, device, bytes, NULL, false);
}

talweg_status tw_buffer_enlarge(tw_buffer *buffer, talweg_device *device, size_t bytes)
{
    if (buffer->bytes >= bytes)
        return TALWEG_OK;
    tw_buffer larger;
    TW_TRY(tw_buffer_create(&larger, device, bytes));
    tw_buffer_release(device, buffer);
    *buffer = larger;
    return TALWEG_OK;
}

void tw_buffer_swap(tw_buffer *a, tw_buffer *b)
{
    const tw_buffer buffer = *a;
    *a = *b;
    *b = buffer;
}

talweg_status tw_buffer_share(tw_buffer *out, tw_buffer *buffer)
{
    if (!buffer->owners) {
        buffer->owners = malloc(sizeof *buffer->owners);
        if (!buffer->owners)
            return TW_OUT_OF_MEMORY();
        *buffer->owners = 1;
    }
    ++*buffer->owners;
    *out = *buffer;
    return TALWEG_OK;
}

talweg_status tw_try_room(talweg_device *device, uint64_t bytes)
{
    const size_t part_size = device->info.max_allocation / 2,
                 count = tw_divide_up(bytes, part_size);
    tw_buffer *parts = calloc(count + 1, sizeof *parts);
    if (!parts)
        return TW_OUT_OF_MEMORY();
    talweg_status status = TALWEG_OK;
    for (size_t i = 0; i < count && status == TALWEG_OK; i++)
        status = tw_buffer_create(&parts[i], device, tw_min(bytes - i * part_size, part_size));
    if (status == TALWEG_OK)
        status = tw_finish(device);
    for (size_t i = 0; i < count; i++)
        tw_buffer_release(device, &parts[i]);
    free(parts);
    return status;
}

void tw_buffer_release(talweg_device *device, tw_buffer *buffer)
{
    if (!buffer->owners || --*buffer->owners == 0) {
        tw_release_memory(buffer->handle);
        device->allocated -= buffer->bytes;
        free(buffer->owners);
        if (buffer->slab) {
            tw_finish(device); /* commands may still be using it */
            buffer->allocator->release(buffer->slab, buffer->allocator->user);
        }
    }
    *buffer = (tw_buffer){0};
}

/* The memory behind a buffer, if the host may use it in place of a command, and else NULL. */
static talweg_status find_memory(char **out, const talweg_device *device, cl_mem buffer)
{
    *out = NULL;
    return device->is_coherent
               ? TW_CL(clGetMemObjectInfo, buffer, CL_MEM_HOST_PTR, sizeof *out, out, NULL)
               : TALWEG_OK;
}

talweg_status tw_reach_memory(char **out, talweg_device *device, cl_mem buffer)
{
    TW_TRY(find_memory(out, device, buffer));
    return *out ? tw_finish(device) : TALWEG_OK;
}

talweg_status tw_read_bytes(talweg_device *device, cl_mem buffer, size_t offset, void *data,
                            size_t bytes)
{
    if (bytes == 0)
        return TALWEG_OK;
    char *memory;
    TW_TRY(tw_reach_memory(&memory, device, buffer));
    if (!memory)
        return TW_ENQUEUE(clEnqueueReadBuffer, device, buffer, CL_TRUE, offset, bytes, data, 0,
                          NULL, NULL);
    memmove(data, memory + offset, bytes);
    return TALWEG_OK;
}

talweg_status tw_write_bytes(talweg_device *device, cl_mem buffer, size_t offset, const void *data,
                             size_t bytes)
{
    if (bytes == 0)
        return TALWEG_OK;
    char *memory;
    TW_TRY(tw_reach_memory(&memory, device, buffer));
    if (!memory)
        return TW_ENQUEUE(clEnqueueWriteBuffer, device, buffer, CL_TRUE, offset, bytes, data, 0,
                          NULL, NULL);
    memmove(memory + offset, data, bytes);
    return TALWEG_OK;
}

talweg_status tw_upload_table(talweg_device *device, cl_mem buffer, size_t offset, const void *data,
                              size_t bytes)
{
    char *memory = NULL;
    if (bytes > 0 && device->finished == device->enqueued)
        TW_TRY(find_memory(&memory, device, buffer));
    if (!memory)
        return tw_upload(device, buffer, offset, data, bytes);
    memcpy(memory + offset, data, bytes);
    return TALWEG_OK;
}

talweg_status tw_copy_bytes(talweg_device *device, cl_mem to, size_t to_offset, cl_mem from,
                            size_t from_offset, size_t bytes)
{
    if (bytes == 0)
        return TALWEG_OK;
    return TW_ENQUEUE(clEnqueueCopyBuffer, device, from, to, from_offset, to_offset, bytes, 0, NULL,
                      NULL);
}

talweg_status tw_clear_bytes(talweg_device *device, cl_mem buffer, size_t offset, size_t bytes)
{
    if (bytes == 0)
        return TALWEG_OK;
    /* The longest pattern that divides both is the fastest. */
    const cl_ulong8 zeros = {{0}};
    const size_t sizes = offset | bytes | sizeof zeros;
    cl_event done; /* Apple's driver breaks on a fill that returns no event */
    TW_TRY(TW_ENQUEUE(clEnqueueFillBuffer, device, buffer, &zeros, sizes & -sizes, offset, bytes, 0,
                      NULL, &done));
    tw_drop_event(&done);
    return TALWEG_OK;
}

talweg_status tw_check_foreign(tw_extent *out, const talweg_device *device, talweg_view view,
                               size_t count, size_t element_size, bool written)
{
    cl_context context;
    cl_mem_object_type type;
    cl_mem_flags flags;
    cl_mem parent;
    size_t size, origin;
    const struct {
        cl_mem_info key;
        void *value;
        size_t size;
    } queries[] = {
        {CL_MEM_CONTEXT, &context, sizeof(cl_context)},
        {CL_MEM_TYPE, &type, sizeof type},
        {CL_MEM_FLAGS, &flags, sizeof flags},
        {CL_MEM_ASSOCIATED_MEMOBJECT, &parent, sizeof(cl_mem)},
        {CL_MEM_SIZE, &size, sizeof size},
        {CL_MEM_OFFSET, &origin, sizeof origin},
    };
    for (size_t i = 0; i < TW_COUNT(queries); i++)
        TW_TRY(TW_CL(clGetMemObjectInfo, view.buffer, queries[i].key, queries[i].size,
                     queries[i].value, NULL));

    if (context != device->context)
        return TW_FAIL(TALWEG_INVALID,
                       "the buffer is from another OpenCL context; create it in "
                       "talweg_device_context, or open the device with talweg_device_from_queue");
    if (type != CL_MEM_OBJECT_BUFFER)
        return TW_FAIL(TALWEG_INVALID, "the buffer is an image; give one from clCreateBuffer");
    if (flags & (CL_MEM_WRITE_ONLY | (written ? CL_MEM_READ_ONLY : 0)))
        return TW_FAIL(TALWEG_INVALID, "the buffer is %s-only; create it with CL_MEM_READ_WRITE",
                       flags & CL_MEM_WRITE_ONLY ? "write" : "read");
    const size_t capacity = size / element_size;
    if (view.offset > capacity || count > capacity - view.offset)
        return TW_FAIL(TALWEG_INVALID,
                       "the buffer is too short: it holds %zu elements of %zu bytes, and %zu are "
                       "needed from offset %zu; give a larger buffer or a smaller offset",
                       capacity, element_size, count, view.offset);
    if (out) {
        const size_t begin = origin + view.offset * element_size;
        *out = (tw_extent){parent ? parent : view.buffer, begin, begin + count * element_size,
                           (flags & CL_MEM_READ_ONLY) != 0,
                           (flags & (CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_READ_ONLY |
                                     CL_MEM_HOST_WRITE_ONLY)) != 0};
    }
    return TALWEG_OK;
}
