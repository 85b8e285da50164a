/* An OpenCL loader layer that sees every call of the process, CLBlast's too. It is for one thread,
 * and Oclgrind bypasses it, so its tests are never "small". */
#ifndef TESTS_LAYER_H
#define TESTS_LAYER_H

#include <CL/cl.h>
#include <stdbool.h>

/* Call before the first OpenCL call. It serves as a checked fixture. */
void layer_install(void);

typedef struct {
    long launches;
    long allocations; /* of buffers */
    long compiles;    /* programs and kernels created or built */
    long reads, writes, copies;
    long waits;     /* blocking reads and writes too */
    long arguments; /* of kernels */
    long others;
} layer_counts;

/* The calls since this function was last called. */
layer_counts layer_take_counts(void);

/* References taken and not yet released, to objects of all kinds. */
long layer_live_handles(void);

/* In the buffers that the driver cannot free yet, and the most since the peak was last taken. */
size_t layer_live_bytes(void);
size_t layer_take_peak_bytes(void);
/* Refuses a buffer that would take them past this. */
void layer_limit_bytes(size_t bytes);

/* Fails the `nth` call from now, counting from 1; 0 fails none. Releases never fail. */
void layer_fail_call(long nth);
/* The function that was failed since, or NULL. */
const char *layer_failed_call(void);

/* Makes a device report that it is a GPU. */
void layer_pose_as_gpu(cl_device_id device, bool shares_host_memory);

#endif
