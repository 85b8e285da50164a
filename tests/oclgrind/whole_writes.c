/* Preloaded under Oclgrind, whose --uninitialized check resizes its shadow of a buffer to the last
 * host write, and then reads past it. This turns every write into one of the whole buffer. */
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* The check also hands a freed buffer's shadow to the next one at its address, whatever its size.
 * So none is ever freed. */
cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host_ptr,
                      cl_int *errcode_ret)
{
    __typeof__(clCreateBuffer) *real_create;
    *(void **)&real_create = dlsym(RTLD_NEXT, "clCreateBuffer");
    cl_mem buffer = real_create(context, flags, size, host_ptr, errcode_ret);
    if (buffer)
        clRetainMemObject(buffer);
    return buffer;
}

cl_int clEnqueueWriteBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_write,
                            size_t offset, size_t size, const void *ptr,
                            cl_uint num_events_in_wait_list, const cl_event *event_wait_list,
                            cl_event *event)
{
    (void)blocking_write;
    __typeof__(clEnqueueWriteBuffer) *real_write;
    *(void **)&real_write = dlsym(RTLD_NEXT, "clEnqueueWriteBuffer");

    size_t whole;
    cl_int code = clGetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof whole, &whole, NULL);
    if (code != CL_SUCCESS || offset + size > whole)
        return real_write(command_queue, buffer, CL_TRUE, offset, size, ptr, 0, NULL, event);
    char *bytes = malloc(whole);
    if (!bytes)
        return CL_OUT_OF_HOST_MEMORY;
    code = clEnqueueReadBuffer(command_queue, buffer, CL_TRUE, 0, whole, bytes,
                               num_events_in_wait_list, event_wait_list, NULL);
    memcpy(bytes + offset, ptr, size);
    if (code == CL_SUCCESS)
        code = real_write(command_queue, buffer, CL_TRUE, 0, whole, bytes, 0, NULL, event);
    free(bytes);
    return code;
}

cl_int clEnqueueCopyBuffer(cl_command_queue command_queue, cl_mem src_buffer, cl_mem dst_buffer,
                           size_t src_offset, size_t dst_offset, size_t size,
                           cl_uint num_events_in_wait_list, const cl_event *event_wait_list,
                           cl_event *event)
{
    char *bytes = malloc(size);
    if (!bytes)
        return CL_OUT_OF_HOST_MEMORY;
    cl_int code = clEnqueueReadBuffer(command_queue, src_buffer, CL_TRUE, src_offset, size, bytes,
                                      num_events_in_wait_list, event_wait_list, NULL);
    if (code == CL_SUCCESS)
        code = clEnqueueWriteBuffer(command_queue, dst_buffer, CL_TRUE, dst_offset, size, bytes, 0,
                                    NULL, event);
    free(bytes);
    return code;
}

/* The check takes what a fill has written for uninitialised. */
cl_int clEnqueueFillBuffer(cl_command_queue command_queue, cl_mem buffer, const void *pattern,
                           size_t pattern_size, size_t offset, size_t size,
                           cl_uint num_events_in_wait_list, const cl_event *event_wait_list,
                           cl_event *event)
{
    char *bytes = malloc(size);
    if (!bytes)
        return CL_OUT_OF_HOST_MEMORY;
    for (size_t i = 0; i < size; i++)
        bytes[i] = ((const char *)pattern)[i % pattern_size];
    const cl_int code = clEnqueueWriteBuffer(command_queue, buffer, CL_TRUE, offset, size, bytes,
                                             num_events_in_wait_list, event_wait_list, event);
    free(bytes);
    return code;
}
