#include "common/compute.h"

#include <stdlib.h>
#include <time.h>

enum {
    GROUP_SIZE = 64 /* always the same, since PoCL compiles a kernel again for each */
};

bool advise_on_cards(FILE *stream)
{
    char advice[1024];
    TRY_TALWEG(talweg_device_advice(advice, sizeof advice));
    if (*advice)
        fprintf(stream, "%s\n", advice);
    return true;
}

bool list_devices(void)
{
    size_t count;
    TRY_TALWEG(talweg_device_count(&count));
    for (size_t i = 0; i < count; i++) {
        char description[512];
        TRY_TALWEG(talweg_device_describe(description, sizeof description, i));
        printf("%zu: %s\n", i, description);
    }
    return advise_on_cards(stdout);
}

bool create_buffer(cl_mem *out, talweg_device *device, size_t bytes, const void *initial)
{
    const cl_mem_flags flags = CL_MEM_READ_WRITE | (initial ? CL_MEM_COPY_HOST_PTR : 0);
    cl_int code;
    *out = clCreateBuffer(talweg_device_context(device), flags, bytes, (void *)initial, &code);
    return code == CL_SUCCESS ||
           FAIL("%s has no room for a buffer of %zu bytes (OpenCL error %d); use less data, a "
                "smaller model or another device",
                talweg_device_name(device), bytes, code);
}

void release_buffer(cl_mem buffer)
{
    if (buffer)
        clReleaseMemObject(buffer);
}

bool fill_buffer(talweg_device *device, cl_mem buffer, cl_uint word, size_t bytes)
{
    cl_event done; /* Apple's driver breaks on a fill that returns no event */
    TRY_CL(clEnqueueFillBuffer, talweg_device_queue(device), buffer, &word, sizeof word, 0, bytes,
           0, NULL, &done);
    clReleaseEvent(done);
    return true;
}

static bool build(cl_program program, cl_device_id id, const char *options)
{
    const cl_int code = clBuildProgram(program, 1, &id, options, NULL, NULL);
    if (code != CL_BUILD_PROGRAM_FAILURE)
        return cl_ok(code, "clBuildProgram");
    size_t size;
    TRY_CL(clGetProgramBuildInfo, program, id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log)
        clGetProgramBuildInfo(program, id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    complain("a kernel did not compile:\n%s", log ? log : "");
    free(log);
    return false;
}

bool create_kernels(cl_kernel *out, talweg_device *device, const char *source, const char *options,
                    const char *const *names, size_t count)
{
    cl_int code;
    cl_program program =
        clCreateProgramWithSource(talweg_device_context(device), 1, &source, NULL, &code);
    TRY(cl_ok(code, "clCreateProgramWithSource"));
    bool ok = build(program, talweg_device_id(device), options);
    for (size_t i = 0; ok && i < count; i++) {
        out[i] = clCreateKernel(program, names[i], &code);
        ok = cl_ok(code, "clCreateKernel");
    }
    clReleaseProgram(program);
    return ok;
}

void release_kernels(const cl_kernel *kernels, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (kernels[i])
            clReleaseKernel(kernels[i]);
}

bool launch(talweg_device *device, cl_kernel kernel, size_t columns, size_t rows,
            const argument *arguments, size_t count)
{
    for (cl_uint i = 0; i < count; i++)
        TRY_CL(clSetKernelArg, kernel, i, arguments[i].size, arguments[i].value);
    const size_t global[] = {(columns + GROUP_SIZE - 1) / GROUP_SIZE * GROUP_SIZE, rows};
    const size_t local[] = {GROUP_SIZE, 1};
    TRY_CL(clEnqueueNDRangeKernel, talweg_device_queue(device), kernel, 2, NULL, global, local, 0,
           NULL, NULL);
    return true;
}

double now(void)
{
#ifdef _WIN32
    return (double)clock() / CLOCKS_PER_SEC; /* which there counts real time */
#else
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
#endif
}
