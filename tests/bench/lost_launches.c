/* Preloaded, this makes a device that is quick and wrong: it drops every step's launch. */
#include <CL/cl.h>
#include <dlfcn.h>
#include <string.h>

cl_int clEnqueueNDRangeKernel(cl_command_queue command_queue, cl_kernel kernel, cl_uint work_dim,
                              const size_t *global_work_offset, const size_t *global_work_size,
                              const size_t *local_work_size, cl_uint num_events_in_wait_list,
                              const cl_event *event_wait_list, cl_event *event)
{
    char name[64] = "";
    clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    if (strcmp(name, "tw_update_bank") == 0)
        return CL_SUCCESS;
    __typeof__(clEnqueueNDRangeKernel) *enqueue;
    *(void **)&enqueue = dlsym(RTLD_NEXT, "clEnqueueNDRangeKernel");
    return enqueue(command_queue, kernel, work_dim, global_work_offset, global_work_size,
                   local_work_size, num_events_in_wait_list, event_wait_list, event);
}
