/* An OpenCL platform with one card of NVIDIA's, which has no fp64 and gives no context. MOCK_GPU
 * says how else it differs. */
#include <CL/cl_icd.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(misc-unused-parameters): the signatures are OpenCL's. */

static cl_icd_dispatch table;
static cl_icd_dispatch *platform = &table, *gpu = &table;

static bool it(const char *behaviour)
{
    const char *chosen = getenv("MOCK_GPU");
    return chosen && strcmp(chosen, behaviour) == 0;
}

static cl_int answer(const void *value, size_t bytes, size_t room, void *out, size_t *size)
{
    if (out && room < bytes)
        return CL_INVALID_VALUE;
    if (out)
        memcpy(out, value, bytes);
    if (size)
        *size = bytes;
    return CL_SUCCESS;
}

#define TEXT(text) answer(text, strlen(text) + 1, room, out, size)
#define VALUE(type, value) answer(&(type){value}, sizeof(type), room, out, size)

static cl_int get_platform_info(cl_platform_id id, cl_platform_info key, size_t room, void *out,
                                size_t *size)
{
    return TEXT(key == CL_PLATFORM_EXTENSIONS ? "cl_khr_icd" : "Mock");
}

static cl_int get_device_ids(cl_platform_id id, cl_device_type type, cl_uint room,
                             cl_device_id *out, cl_uint *count)
{
    if (it("cannot be listed"))
        return CL_OUT_OF_HOST_MEMORY;
    if (!(type & CL_DEVICE_TYPE_GPU))
        return CL_DEVICE_NOT_FOUND;
    if (out)
        *out = (cl_device_id)&gpu;
    if (count)
        *count = 1;
    return CL_SUCCESS;
}

static cl_int get_device_info(cl_device_id id, cl_device_info key, size_t room, void *out,
                              size_t *size)
{
    if (it("cannot be queried"))
        return CL_OUT_OF_RESOURCES;
    switch (key) {
    case CL_DEVICE_PLATFORM:
        return VALUE(cl_platform_id, (cl_platform_id)&platform);
    case CL_DEVICE_TYPE:
        return VALUE(cl_device_type, CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_VENDOR_ID:
        return VALUE(cl_uint, 0x10DE);
    case CL_DEVICE_HOST_UNIFIED_MEMORY:
        return VALUE(cl_bool, it("is built in"));
    case CL_DEVICE_DOUBLE_FP_CONFIG:
        return VALUE(cl_device_fp_config, it("has fp64") ? CL_FP_FMA : 0);
    case CL_DEVICE_NAME:
        return TEXT("Mock");
    case CL_DEVICE_OPENCL_C_VERSION:
        return TEXT(it("is old") ? "OpenCL C 1.1 " : "OpenCL C 2.0 ");
    case CL_DEVICE_AVAILABLE:
        return VALUE(cl_bool, !it("is unavailable"));
    case CL_DEVICE_COMPILER_AVAILABLE:
        return VALUE(cl_bool, !it("has no compiler"));
    case CL_DEVICE_MAX_WORK_GROUP_SIZE:
        return VALUE(size_t, 256);
    default:
        memset(out, 0, room);
        return CL_SUCCESS;
    }
}

static cl_context create_context(const cl_context_properties *properties, cl_uint count,
                                 const cl_device_id *devices,
                                 void (*notify)(const char *, const void *, size_t, void *),
                                 void *user, cl_int *code)
{
    *code = CL_DEVICE_NOT_AVAILABLE;
    return NULL;
}

static cl_int get_platform_ids(cl_uint room, cl_platform_id *out, cl_uint *count)
{
    table = (cl_icd_dispatch){.clGetPlatformInfo = get_platform_info,
                              .clGetDeviceIDs = get_device_ids,
                              .clGetDeviceInfo = get_device_info,
                              .clCreateContext = create_context};
    if (out)
        *out = (cl_platform_id)&platform;
    if (count)
        *count = 1;
    return CL_SUCCESS;
}

__attribute__((visibility("default"))) void *clGetExtensionFunctionAddress(const char *name)
{
    if (strcmp(name, "clIcdGetPlatformIDsKHR") == 0)
        return __extension__(void *) get_platform_ids;
    return strcmp(name, "clGetPlatformInfo") == 0 ? __extension__(void *) get_platform_info : NULL;
}

/* NOLINTEND(misc-unused-parameters) */
