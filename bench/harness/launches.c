/* The dynamic linker prefers a program's own definition to the OpenCL loader's. */
#define _GNU_SOURCE /* RTLD_NEXT */
#include "harness/session.h"

#include <dlfcn.h>

static size_t launches;

size_t launches_so_far(void)
{
    return launches;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue command_queue, cl_kernel kernel, cl_uint work_dim,
                              const size_t *global_work_offset, const size_t *global_work_size,
                              const size_t *local_work_size, cl_uint num_events_in_wait_list,
                              const cl_event *event_wait_list, cl_event *event)
{
    static __typeof__(clEnqueueNDRangeKernel) *enqueue;
    if (!enqueue)
        *(void **)&enqueue = dlsym(RTLD_NEXT, "clEnqueueNDRangeKernel");
    launches++;
    return enqueue(command_queue, kernel, work_dim, global_work_offset, global_work_size,
                   local_work_size, num_events_in_wait_list, event_wait_list, event);
}
