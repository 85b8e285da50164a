/* An open device: its queue, its limits, and what its optimizers and solvers share. */
#ifndef TW_DEVICE_DEVICE_H
#define TW_DEVICE_DEVICE_H

#include <stdatomic.h>

#include <talweg/opencl.h>

#include "base/number.h"
#include "device/profile.h"

typedef struct {
    cl_device_id id;
    cl_device_type type;
    char name[256];
    char platform[128];
    cl_uint vendor; /* on the PCI bus */
    cl_uint compute_units;
    cl_uint native_width; /* floats in one of its vector registers */
    cl_bool shares_host_memory;
    cl_device_fp_config fp64; /* 0 without it */
    cl_ulong memory;
    cl_ulong max_allocation;
    cl_ulong local_memory;
    size_t max_group_size;
    const char *flaw; /* why Talweg cannot use it, as in "has no compiler"; else NULL */
} tw_device_info;

/* The head of a record that a higher layer leaves with the device, to be freed when it closes. */
typedef struct tw_registry_entry {
    struct tw_registry_entry *next;
    void (*destroy)(struct tw_registry_entry *self);
} tw_registry_entry;

struct talweg_device {
    tw_device_info info;
    cl_context context;
    cl_command_queue queue;
    cl_command_queue pinning_queue; /* maps pinned memory, which must not wait behind `queue` */
    tw_profile profile;
    char tuning[96];
    /* Kernels work on the very memory behind CL_MEM_USE_HOST_PTR, so the host needs no command to
     * read or write it once the queue is finished. */
    bool is_coherent;
    /* Our commands so far, and how many of them are known to have ended. */
    atomic_uint_least64_t enqueued, finished;
    struct tw_linger *linger; /* NULL unless PoCL's pinned workers serve a queue of our own */
    atomic_int references;
    atomic_uint_least64_t allocated; /* bytes in our buffers */

    tw_mutex lock; /* guards the lists below */
    struct tw_program *programs;
    struct tw_upload_block *uploads;
    tw_registry_entry *rules;
};

/* talweg_device_close gives the reference back. */
talweg_device *tw_device_retain(talweg_device *device);

talweg_status tw_device_query(tw_device_info *out, cl_device_id id);
/* Turn 0 is the best device that fits `selector`. Later turns go round those like it. */
talweg_status tw_device_choose(tw_device_info *out, const char *selector, size_t turn);
talweg_status tw_device_open_in_turn(talweg_device **out, const char *selector, size_t turn);

/* Sets the message for a failed OpenCL call. */
void tw_describe_cl_error(cl_int code, const char *call);

static inline talweg_status tw_cl_status(cl_int code, const char *call)
{
    if (code == CL_SUCCESS)
        return TALWEG_OK;
    tw_describe_cl_error(code, call);
    return code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY
               ? TALWEG_NO_MEMORY
               : TALWEG_DEVICE_ERROR;
}

/* Calls an OpenCL function that returns its code: TW_TRY(TW_CL(clFinish, queue)). */
#define TW_CL(function, ...) tw_cl_status(function(__VA_ARGS__), #function)

#endif
