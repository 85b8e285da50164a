#include "device/kernel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/queue.h"

/* Moments decay into the denormal range wherever a gradient stays 0, and CPUs crawl there. */
#define BUILD_OPTIONS "-cl-std=CL1.2 -cl-denorms-are-zero"

/* Without -w, some compilers print a count of warnings on the caller's stderr. But it also hides a
 * missing return, so a user's rule has the others silenced in its text instead. */
#define USERS_PRAGMAS                                                                              \
    "#pragma clang diagnostic ignored \"-Weverything\"\n"                                          \
    "#pragma clang diagnostic error \"-Wreturn-type\"\n"

struct tw_program {
    struct tw_program *next;
    cl_program handle;
    char key[]; /* what its text was assembled from */
};

static talweg_status report_build_log(talweg_device *device, cl_program program)
{
    size_t size;
    TW_TRY(TW_CL(clGetProgramBuildInfo, program, device->info.id, CL_PROGRAM_BUILD_LOG, 0, NULL,
                 &size));
    char *log = calloc(size + 1, 1);
    if (!log)
        return TW_OUT_OF_MEMORY();
    talweg_status status = TW_CL(clGetProgramBuildInfo, program, device->info.id,
                                 CL_PROGRAM_BUILD_LOG, size, log, NULL);
    if (status == TALWEG_OK)
        status = TW_FAIL(TALWEG_COMPILE_ERROR, "a kernel does not compile:\n%s", log);
    free(log);
    return status;
}

static talweg_status build(cl_program *out, talweg_device *device, const char *text, bool is_users)
{
    /* Users debug their own kernels beside ours under Oclgrind, which misreads optimised vectors.
     */
    char options[96];
    snprintf(options, sizeof options, BUILD_OPTIONS "%s%s", is_users ? "" : " -w",
             strcmp(device->info.platform, "Oclgrind") == 0 ? " -cl-opt-disable" : "");
    const char *parts[] = {USERS_PRAGMAS, text};
    cl_int code;
    cl_program program =
        clCreateProgramWithSource(device->context, 1 + is_users, parts + !is_users, NULL, &code);
    TW_TRY(tw_cl_status(code, "clCreateProgramWithSource"));
    code = clBuildProgram(program, 1, &device->info.id, options, NULL, NULL);
    const talweg_status status = code == CL_BUILD_PROGRAM_FAILURE
                                     ? report_build_log(device, program)
                                     : tw_cl_status(code, "clBuildProgram");
    if (status == TALWEG_OK)
        *out = program;
    else
        clReleaseProgram(program);
    return status;
}

static cl_program find_program(talweg_device *device, const char *key)
{
    tw_lock(&device->lock);
    const struct tw_program *program = device->programs;
    while (program && strcmp(program->key, key) != 0)
        program = program->next;
    tw_unlock(&device->lock);
    return program ? program->handle : NULL;
}

/* Builds outside the lock, so that one thread's compile never holds up another's step. */
static talweg_status add_program(cl_program *out, talweg_device *device, tw_source source,
                                 const tw_text *key)
{
    char *text;
    TW_TRY(tw_assemble(&text, source));
    struct tw_program *program = malloc(sizeof *program + key->length + 1);
    const talweg_status status =
        program ? build(out, device, text, source.is_users) : TW_OUT_OF_MEMORY();
    free(text);
    if (status != TALWEG_OK) {
        free(program);
        return status;
    }
    memcpy(program->key, key->data, key->length + 1);
    program->handle = *out;
    tw_lock(&device->lock);
    program->next = device->programs;
    device->programs = program;
    tw_unlock(&device->lock);
    return TALWEG_OK;
}

static talweg_status get_program(cl_program *out, talweg_device *device, tw_source source)
{
    tw_text key = {0};
    tw_print(&key, "%s\n%s\n%s", source.file, source.config ? source.config : "",
             source.rule ? source.rule : "");
    TW_TRY(tw_text_finish(&key));
    *out = find_program(device, key.data);
    const talweg_status status = *out ? TALWEG_OK : add_program(out, device, source, &key);
    free(key.data);
    return status;
}

talweg_status tw_kernel_create(tw_kernel *out, talweg_device *device, tw_source source,
                               const char *name, size_t group_size)
{
    tw_kernel like = {.group_size = group_size};
    TW_TRY(get_program(&like.program, device, source));
    return tw_kernel_create_like(out, device, &like, name);
}

talweg_status tw_kernel_create_like(tw_kernel *out, talweg_device *device, const tw_kernel *like,
                                    const char *name)
{
    cl_int code;
    tw_kernel kernel = {clCreateKernel(like->program, name, &code), like->group_size,
                        like->program};
    TW_TRY(tw_cl_status(code, "clCreateKernel"));

    size_t limit;
    talweg_status status = TW_CL(clGetKernelWorkGroupInfo, kernel.handle, device->info.id,
                                 CL_KERNEL_WORK_GROUP_SIZE, sizeof limit, &limit, NULL);
    kernel.serials = calloc(TW_MAX_ARGUMENTS, sizeof *kernel.serials);
    if (!kernel.serials)
        status = TW_OUT_OF_MEMORY();
    if (status != TALWEG_OK) {
        tw_kernel_release(&kernel);
        return status;
    }
    while (kernel.group_size > limit)
        kernel.group_size /= 2;
    *out = kernel;
    return TALWEG_OK;
}

void tw_kernel_release(tw_kernel *kernel)
{
    if (kernel->handle)
        clReleaseKernel(kernel->handle);
    free(kernel->serials);
    *kernel = (tw_kernel){0};
}

talweg_status tw_kernel_launch(talweg_device *device, const tw_kernel *kernel, size_t groups,
                               const tw_argument *arguments, size_t argument_count)
{
    if (groups == 0)
        return TALWEG_OK;
    for (cl_uint i = 0; i < argument_count; i++) {
        if (arguments[i].serial && arguments[i].serial == kernel->serials[i])
            continue;
        kernel->serials[i] = 0;
        TW_TRY(TW_CL(clSetKernelArg, kernel->handle, i, arguments[i].size, arguments[i].value));
        kernel->serials[i] = arguments[i].serial;
    }
    tw_keep_core();
    const size_t items = groups * kernel->group_size;
    return tw_count_command(device, TW_CL(clEnqueueNDRangeKernel, device->queue, kernel->handle, 1,
                                          NULL, &items, &kernel->group_size, 0, NULL, NULL));
}

void tw_programs_free(talweg_device *device)
{
    while (device->programs) {
        struct tw_program *program = device->programs;
        device->programs = program->next;
        clReleaseProgram(program->handle);
        free(program);
    }
}
