#include "layer.h"

#include <stdint.h>
#include <stdlib.h>

#include "buffers.h"
#include "entry.h"

static const cl_icd_dispatch *driver;
static layer_counts counts;
static long live_handles, calls_to_failure;
static const char *failed_call;

static struct {
    cl_device_id device;
    cl_bool shares_host_memory;
} poses[4];
static size_t pose_count;

void layer_install(void)
{
    setenv("OPENCL_LAYERS", LAYER_PATH, 1);
    setenv("POCL_AFFINITY", "0", 1); /* or the calls that a wait makes would depend on the clock */
}

layer_counts layer_take_counts(void)
{
    const layer_counts taken = counts;
    counts = (layer_counts){0};
    return taken;
}

long layer_live_handles(void)
{
    return live_handles;
}

void layer_fail_call(long nth)
{
    calls_to_failure = nth;
    failed_call = NULL;
}

const char *layer_failed_call(void)
{
    return failed_call;
}

void layer_pose_as_gpu(cl_device_id device, bool shares_host_memory)
{
    poses[pose_count].device = device;
    poses[pose_count++].shares_host_memory = shares_host_memory;
}

static bool fails(const char *name, long *count)
{
    ++*count;
    if (calls_to_failure == 0 || --calls_to_failure > 0)
        return false;
    failed_call = name;
    return true;
}

/* Each list gives a function, what it counts as, its parameters, and its arguments. */
/* clang-format off */
#define WAIT_LIST cl_uint n, const cl_event *list, cl_event *event
#define ANSWER size_t size, void *value, size_t *used

#define EACH_PLAIN_CALL(X)                                                                         \
    X(clGetPlatformIDs, others, (cl_uint a, cl_platform_id *b, cl_uint *c), (a, b, c))             \
    X(clGetDeviceIDs, others,                                                                      \
      (cl_platform_id a, cl_device_type b, cl_uint c, cl_device_id *d, cl_uint *e),                \
      (a, b, c, d, e))                                                                             \
    X(clGetPlatformInfo, others, (cl_platform_id a, cl_uint b, ANSWER), (a, b, size, value, used)) \
    X(clGetCommandQueueInfo, others, (cl_command_queue a, cl_uint b, ANSWER),                      \
      (a, b, size, value, used))                                                                   \
    X(clGetContextInfo, others, (cl_context a, cl_uint b, ANSWER), (a, b, size, value, used))      \
    X(clSetMemObjectDestructorCallback, others, (cl_mem a, void (*b)(cl_mem, void *), void *c),    \
      (a, b, c))                                                                                   \
    X(clGetMemObjectInfo, others, (cl_mem a, cl_uint b, ANSWER), (a, b, size, value, used))        \
    X(clGetEventInfo, others, (cl_event a, cl_uint b, ANSWER), (a, b, size, value, used))          \
    X(clGetProgramBuildInfo, others, (cl_program a, cl_device_id b, cl_uint c, ANSWER),            \
      (a, b, c, size, value, used))                                                                \
    X(clGetKernelWorkGroupInfo, others, (cl_kernel a, cl_device_id b, cl_uint c, ANSWER),          \
      (a, b, c, size, value, used))                                                                \
    X(clSetKernelArg, arguments, (cl_kernel a, cl_uint b, size_t c, const void *d), (a, b, c, d))     \
    X(clFlush, others, (cl_command_queue a), (a))                                                  \
    X(clWaitForEvents, waits, (cl_uint a, const cl_event *b), (a, b))                              \
    X(clBuildProgram, compiles,                                                                    \
      (cl_program a, cl_uint b, const cl_device_id *c, const char *d,                              \
       void (*e)(cl_program, void *), void *f), (a, b, c, d, e, f))

/* These also say whether the call blocks. */
#define EACH_ENQUEUE(X)                                                                            \
    X(clEnqueueNDRangeKernel, launches, false,                                                     \
      (cl_command_queue q, cl_kernel a, cl_uint b, const size_t *c, const size_t *d,               \
       const size_t *e, WAIT_LIST), (q, a, b, c, d, e, n, list, event))                            \
    X(clEnqueueNativeKernel, others, false,                                                        \
      (cl_command_queue q, void (*a)(void *), void *b, size_t c, cl_uint d, const cl_mem *e,       \
       const void **f, WAIT_LIST), (q, a, b, c, d, e, f, n, list, event))                          \
    X(clEnqueueReadBuffer, reads, b,                                                               \
      (cl_command_queue q, cl_mem a, cl_bool b, size_t c, size_t d, void *e, WAIT_LIST),           \
      (q, a, b, c, d, e, n, list, event))                                                          \
    X(clEnqueueWriteBuffer, writes, b,                                                             \
      (cl_command_queue q, cl_mem a, cl_bool b, size_t c, size_t d, const void *e, WAIT_LIST),     \
      (q, a, b, c, d, e, n, list, event))                                                          \
    X(clEnqueueCopyBuffer, copies, false,                                                          \
      (cl_command_queue q, cl_mem a, cl_mem b, size_t c, size_t d, size_t e, WAIT_LIST),           \
      (q, a, b, c, d, e, n, list, event))                                                          \
    X(clEnqueueFillBuffer, copies, false,                                                          \
      (cl_command_queue q, cl_mem a, const void *b, size_t c, size_t d, size_t e, WAIT_LIST),      \
      (q, a, b, c, d, e, n, list, event))                                                          \
    X(clEnqueueUnmapMemObject, copies, false, (cl_command_queue q, cl_mem a, void *b, WAIT_LIST),  \
      (q, a, b, n, list, event))                                                                   \
    X(clEnqueueBarrierWithWaitList, others, false, (cl_command_queue q, WAIT_LIST),                \
      (q, n, list, event))                                                                         \
    X(clEnqueueMarkerWithWaitList, others, false, (cl_command_queue q, WAIT_LIST),                 \
      (q, n, list, event))

/* These also give the type of the handle. */
#define EACH_CREATE(X)                                                                             \
    X(clCreateContext, others, cl_context,                                                         \
      (const cl_context_properties *a, cl_uint b, const cl_device_id *c,                           \
       void (*d)(const char *, const void *, size_t, void *), void *e, cl_int *code),              \
      (a, b, c, d, e, code))                                                                       \
    X(clCreateCommandQueue, others, cl_command_queue,                                              \
      (cl_context a, cl_device_id b, cl_command_queue_properties c, cl_int *code),                 \
      (a, b, c, code))                                                                             \
    X(clCreateBuffer, allocations, cl_mem,                                                         \
      (cl_context a, cl_mem_flags b, size_t c, void *d, cl_int *code), (a, b, c, d, code))         \
    X(clCreateProgramWithSource, compiles, cl_program,                                             \
      (cl_context a, cl_uint b, const char **c, const size_t *d, cl_int *code),                    \
      (a, b, c, d, code))                                                                          \
    X(clCreateProgramWithBinary, compiles, cl_program,                                             \
      (cl_context a, cl_uint b, const cl_device_id *c, const size_t *d, const unsigned char **e,   \
       cl_int *f, cl_int *code), (a, b, c, d, e, f, code))                                         \
    X(clCreateKernel, compiles, cl_kernel, (cl_program a, const char *b, cl_int *code),            \
      (a, b, code))                                                                                \
    X(clCreateUserEvent, others, cl_event, (cl_context a, cl_int *code), (a, code))

#define EACH_HANDLE(X)                                                                             \
    X(clRetainContext, clReleaseContext, cl_context)                                               \
    X(clRetainCommandQueue, clReleaseCommandQueue, cl_command_queue)                               \
    X(clRetainMemObject, clReleaseMemObject, cl_mem)                                               \
    X(clRetainProgram, clReleaseProgram, cl_program)                                               \
    X(clRetainKernel, clReleaseKernel, cl_kernel)                                                  \
    X(clRetainEvent, clReleaseEvent, cl_event)
/* clang-format on */

/* NOLINTBEGIN(bugprone-macro-parentheses): the parameters are lists and types. */
#define DEFINE_PLAIN_CALL(name, kind, parameters, arguments)                                       \
    static cl_int on_##name parameters                                                             \
    {                                                                                              \
        return fails(#name, &counts.kind) ? CL_OUT_OF_RESOURCES : driver->name arguments;          \
    }

#define DEFINE_ENQUEUE(name, kind, blocks, parameters, arguments)                                  \
    static cl_int on_##name parameters                                                             \
    {                                                                                              \
        counts.waits += (blocks) != 0;                                                             \
        const cl_int code =                                                                        \
            fails(#name, &counts.kind) ? CL_OUT_OF_RESOURCES : driver->name arguments;             \
        buffers_queue_is(!(blocks));                                                               \
        live_handles += code == CL_SUCCESS && event;                                               \
        return code;                                                                               \
    }

#define DEFINE_CREATE(name, kind, type, parameters, arguments)                                     \
    static type on_##name parameters                                                               \
    {                                                                                              \
        if (fails(#name, &counts.kind)) {                                                          \
            if (code)                                                                              \
                *code = CL_OUT_OF_HOST_MEMORY;                                                     \
            return NULL;                                                                           \
        }                                                                                          \
        type handle = driver->name arguments;                                                      \
        live_handles += handle != NULL;                                                            \
        return handle;                                                                             \
    }

#define DEFINE_HANDLE(retain, release, type)                                                       \
    static cl_int on_##retain(type handle)                                                         \
    {                                                                                              \
        if (fails(#retain, &counts.others))                                                        \
            return CL_OUT_OF_RESOURCES;                                                            \
        live_handles++;                                                                            \
        return driver->retain(handle);                                                             \
    }                                                                                              \
    static cl_int on_##release(type handle)                                                        \
    {                                                                                              \
        live_handles--;                                                                            \
        return driver->release(handle);                                                            \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

EACH_PLAIN_CALL(DEFINE_PLAIN_CALL)
EACH_ENQUEUE(DEFINE_ENQUEUE)
EACH_CREATE(DEFINE_CREATE)
EACH_HANDLE(DEFINE_HANDLE)

static cl_mem create_counted_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host,
                                    cl_int *code)
{
    if (!buffers_has_room(size)) {
        *code = CL_MEM_OBJECT_ALLOCATION_FAILURE;
        return NULL;
    }
    cl_mem buffer = on_clCreateBuffer(context, flags, size, host, code);
    if (buffer)
        buffers_created(buffer, size);
    return buffer;
}

static cl_int retain_counted_buffer(cl_mem buffer)
{
    const cl_int code = on_clRetainMemObject(buffer);
    buffers_referenced(buffer, code == CL_SUCCESS);
    return code;
}

static cl_int release_counted_buffer(cl_mem buffer)
{
    buffers_referenced(buffer, -1);
    return on_clReleaseMemObject(buffer);
}

/* A queue that has failed runs nothing more, so a failure still has to drain this one. */
static cl_int on_clFinish(cl_command_queue queue)
{
    const cl_int code = driver->clFinish(queue);
    buffers_queue_is(false);
    return fails("clFinish", &counts.waits) ? CL_OUT_OF_RESOURCES : code;
}

static void *on_clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks,
                                   cl_map_flags flags, size_t offset, size_t size, WAIT_LIST,
                                   cl_int *code)
{
    counts.waits += blocks != 0;
    if (fails("clEnqueueMapBuffer", &counts.copies)) {
        if (code)
            *code = CL_MAP_FAILURE;
        return NULL;
    }
    void *mapped = driver->clEnqueueMapBuffer(queue, buffer, blocks, flags, offset, size, n, list,
                                              event, code);
    live_handles += mapped && event;
    return mapped;
}

static cl_int on_clGetDeviceInfo(cl_device_id device, cl_device_info key, ANSWER)
{
    if (fails("clGetDeviceInfo", &counts.others))
        return CL_OUT_OF_RESOURCES;
    const cl_int code = driver->clGetDeviceInfo(device, key, size, value, used);
    for (size_t i = 0; value && i < pose_count; i++) {
        if (poses[i].device == device && key == CL_DEVICE_TYPE)
            *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
        if (poses[i].device == device && key == CL_DEVICE_HOST_UNIFIED_MEMORY)
            *(cl_bool *)value = poses[i].shares_host_memory;
    }
    return code;
}

#define HOOK(name, ...) .name = on_##name,
#define HOOK_BOTH(retain, release, type) .retain = on_##retain, .release = on_##release,

const cl_icd_dispatch *layer_hooks(const cl_icd_dispatch *target)
{
    /* clang-format off */
    static cl_icd_dispatch hooks = {
        .clFinish = on_clFinish,
        .clEnqueueMapBuffer = on_clEnqueueMapBuffer,
        .clGetDeviceInfo = on_clGetDeviceInfo,
        EACH_PLAIN_CALL(HOOK) EACH_ENQUEUE(HOOK) EACH_CREATE(HOOK) EACH_HANDLE(HOOK_BOTH)
    };
    /* clang-format on */
    hooks.clCreateBuffer = create_counted_buffer;
    hooks.clRetainMemObject = retain_counted_buffer;
    hooks.clReleaseMemObject = release_counted_buffer;
    driver = target;
    return &hooks;
}
