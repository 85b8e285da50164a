/* Device memory: our own buffers, copies to and from them, and checks of the caller's. */
#ifndef TW_DEVICE_BUFFER_H
#define TW_DEVICE_BUFFER_H

#include <talweg/host.h>

#include "device/staging.h"

typedef struct {
    cl_mem handle;
    size_t bytes;
    uint64_t serial;
    size_t *owners; /* NULL unless it has been shared */
    char *slab;     /* NULL unless it lies in this memory, which is from `allocator` */
    const talweg_allocator *allocator;
} tw_buffer;

/* A released buffer's handle may come back as another's. A serial never does, and is never 0. */
uint64_t tw_next_serial(void);

/* Plain OpenCL buffers, which do not count as ours. Releasing takes NULL too. */
talweg_status tw_create_memory(cl_mem *out, const talweg_device *device, cl_mem_flags flags,
                               size_t bytes, void *host_memory);
talweg_status tw_retain_memory(cl_mem buffer);
void tw_release_memory(cl_mem buffer);

/* Refuses `bytes` more than the device has left. Some drivers abort instead of failing. */
talweg_status tw_check_room(const talweg_device *device, uint64_t bytes, const char *what);

/* What a buffer of `bytes` really takes. */
uint64_t tw_buffer_size(uint64_t bytes);
/* A zeroed buffer. The zeroing is enqueued, not waited for. */
talweg_status tw_buffer_create(tw_buffer *out, talweg_device *device, size_t bytes);
/* The same in the memory of `allocator`, unless that is NULL. One that `is_written_first` by
 * its kernels can be quicker to make. */
talweg_status tw_buffer_create_with(tw_buffer *out, talweg_device *device, size_t bytes,
                                    const talweg_allocator *allocator, bool is_written_first);
/* Replaces a buffer that is too small, without keeping its contents. */
talweg_status tw_buffer_enlarge(tw_buffer *buffer, talweg_device *device, size_t bytes);
void tw_buffer_swap(tw_buffer *a, tw_buffer *b);
/* Gives the buffer one more owner. It counts once, and goes when the last has released it. */
talweg_status tw_buffer_share(tw_buffer *out, tw_buffer *buffer);
/* Whether the device really has this much more memory, which it may also have given to others. */
talweg_status tw_try_room(talweg_device *device, uint64_t bytes);
/* Takes a zeroed tw_buffer too, and leaves it zeroed. */
void tw_buffer_release(talweg_device *device, tw_buffer *buffer);

/* Gives a buffer's memory, once the queue has finished, if the host may use it in place of a
 * command. Otherwise it gives NULL, and does not wait. */
talweg_status tw_reach_memory(char **out, talweg_device *device, cl_mem buffer);

/* Offsets are in bytes. These two wait. */
talweg_status tw_read_bytes(talweg_device *device, cl_mem buffer, size_t offset, void *data,
                            size_t bytes);
talweg_status tw_write_bytes(talweg_device *device, cl_mem buffer, size_t offset, const void *data,
                             size_t bytes);
/* As tw_upload, for a buffer that only our own kernels use. If none of them is still to run, a
 * coherent device needs no command for it. */
talweg_status tw_upload_table(talweg_device *device, cl_mem buffer, size_t offset, const void *data,
                              size_t bytes);
/* These two only enqueue. */
talweg_status tw_copy_bytes(talweg_device *device, cl_mem to, size_t to_offset, cl_mem from,
                            size_t from_offset, size_t bytes);
talweg_status tw_clear_bytes(talweg_device *device, cl_mem buffer, size_t offset, size_t bytes);

/* A stretch of a buffer that is no sub-buffer, so that two can be compared. */
typedef struct {
    cl_mem root;
    size_t begin, end;
    bool read_only, hidden_from_host;
} tw_extent;

/* Checks that kernels on `device` can use `count` elements of the caller's buffer from `offset`.
 * The message begins with "the buffer", for the caller to say which. `out` may be NULL. */
talweg_status tw_check_foreign(tw_extent *out, const talweg_device *device, talweg_view view,
                               size_t count, size_t element_size, bool written);

#endif
