/* Kernels, compiled once for each device and text. */
#ifndef TW_DEVICE_KERNEL_H
#define TW_DEVICE_KERNEL_H

#include "device/device.h"
#include "device/source.h"

/* Setting arguments is not thread-safe, so each optimizer and solver creates its own. */
typedef struct {
    cl_kernel handle;
    size_t group_size;
    cl_program program; /* the device's */
    uint64_t *serials;  /* of the arguments that it has */
} tw_kernel;

typedef struct {
    size_t size;
    const void *value;
    uint64_t serial; /* 0, or a number that only this value has, which then is set only once */
} tw_argument;

enum {
    TW_MAX_ARGUMENTS = 128
};

#define TW_ARGUMENT(lvalue) ((tw_argument){sizeof(__typeof__(lvalue)), &(lvalue)})

/* For a buffer with a serial, or for NULL. */
static inline tw_argument tw_buffer_argument(const cl_mem *handle, uint64_t serial)
{
    return (tw_argument){sizeof(cl_mem), handle, *handle ? serial : UINT64_MAX};
}

/* Denormals may count as 0 in a kernel. The
 * group size is halved until the kernel can run with it, so kernels ask get_local_size. */
talweg_status tw_kernel_create(tw_kernel *out, talweg_device *device, tw_source source,
                               const char *name, size_t group_size);
/* From the same program, which saves assembling its text. */
talweg_status tw_kernel_create_like(tw_kernel *out, talweg_device *device, const tw_kernel *like,
                                    const char *name);
/* Takes a zeroed kernel too, and leaves it zeroed. */
void tw_kernel_release(tw_kernel *kernel);

/* Enqueues `groups` work-groups, which may be 0. */
talweg_status tw_kernel_launch(talweg_device *device, const tw_kernel *kernel, size_t groups,
                               const tw_argument *arguments, size_t argument_count);

void tw_programs_free(talweg_device *device);

#endif
