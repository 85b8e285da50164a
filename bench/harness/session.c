#include "harness/session.h"

#include <strings.h>

bool open_device(bench_session *session, const char *selector)
{
    TRY_TALWEG(talweg_device_open(&session->device, selector));
    cl_device_id id = talweg_device_id(session->device);
    cl_device_type type;
    TRY_CL(clGetDeviceInfo, id, CL_DEVICE_TYPE, sizeof type, &type, NULL);
    TRY_CL(clGetDeviceInfo, id, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof(cl_ulong), &session->memory,
           NULL);
    TRY_CL(clGetDeviceInfo, id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof(cl_ulong),
           &session->max_allocation, NULL);
    cl_platform_id platform;
    TRY_CL(clGetDeviceInfo, id, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL);
    TRY_CL(clGetPlatformInfo, platform, CL_PLATFORM_VERSION, sizeof session->platform,
           session->platform, NULL);
    TRY_CL(clGetDeviceInfo, id, CL_DRIVER_VERSION, sizeof session->driver, session->driver, NULL);
    session->on_gpu = type & CL_DEVICE_TYPE_GPU;
    return true;
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (memory)
        return memory;
    complain("out of memory; give fewer --elements, or name smaller workloads");
    exit(EXIT_FAILURE);
}

bool is_named(const char *name, const char *wanted)
{
    return strcasecmp(name, wanted) == 0;
}

bool is_listed(const char *name, const char *list)
{
    while (*list) {
        const size_t length = strcspn(list, ", ");
        if (length == strlen(name) && strncasecmp(list, name, length) == 0)
            return true;
        list += length + (list[length] != '\0');
    }
    return false;
}
