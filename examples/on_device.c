/* Fits a cubic to 256 points with Adam. Two kernels of our own read the parameters and write the
 * gradient in Talweg's buffers, so the training loop copies nothing to or from the host. */
#include <stdio.h>
#include <stdlib.h>
#include <talweg/opencl.h>

enum {
    POINTS = 256,
    TERMS = 4,
    STEPS = 1000
};

/* The points lie on y = 1 - 2 x + 0.5 x^2 + 3 x^3. A view arrives as a buffer and an offset. */
static const char *source =
    "float x_of(int i) { return 2.0f * i / POINTS - 1; }\n"
    "float y_of(float x) { return 1 + x * (-2 + x * (0.5f + x * 3)); }\n"
    "kernel void forward(global const float *param, ulong offset, global float *error) {\n"
    "    global const float *w = param + offset;\n"
    "    const int i = get_global_id(0);\n"
    "    const float x = x_of(i);\n"
    "    error[i] = w[0] + x * (w[1] + x * (w[2] + x * w[3])) - y_of(x);\n"
    "}\n"
    "kernel void backward(global float *grad, ulong offset, global const float *error) {\n"
    "    const int term = get_global_id(0);\n"
    "    float sum = 0;\n"
    "    for (int i = 0; i < POINTS; i++)\n"
    "        sum += error[i] * pown(x_of(i), term);\n"
    "    grad[offset + term] = sum / POINTS;\n"
    "}\n";

static void check(talweg_status status)
{
    if (status != TALWEG_OK) {
        fprintf(stderr, "%s\n", talweg_last_error());
        exit(EXIT_FAILURE);
    }
}

static void check_cl(cl_int code)
{
    if (code != CL_SUCCESS) {
        fprintf(stderr, "OpenCL error %d\n", code);
        exit(EXIT_FAILURE);
    }
}

static void build(cl_program program, talweg_device *device)
{
    char options[32], log[4096] = "";
    snprintf(options, sizeof options, "-D POINTS=%d", POINTS);
    const cl_int code = clBuildProgram(program, 0, NULL, options, NULL, NULL);
    if (code == CL_BUILD_PROGRAM_FAILURE)
        clGetProgramBuildInfo(program, talweg_device_id(device), CL_PROGRAM_BUILD_LOG, sizeof log,
                              log, NULL);
    fputs(log, stderr);
    check_cl(code);
}

/* A view stays valid from step to step, so a kernel's arguments are set once. */
static cl_kernel make_kernel(cl_program program, const char *name, talweg_view view, cl_mem error)
{
    cl_int code;
    cl_kernel kernel = clCreateKernel(program, name, &code);
    check_cl(code);
    check_cl(clSetKernelArg(kernel, 0, sizeof(cl_mem), &view.buffer));
    check_cl(clSetKernelArg(kernel, 1, sizeof(cl_ulong), &(cl_ulong){view.offset}));
    check_cl(clSetKernelArg(kernel, 2, sizeof(cl_mem), &error));
    return kernel;
}

int main(void)
{
    talweg_device *device;
    talweg_optimizer *opt;
    talweg_tensor *cubic;
    check(talweg_device_open(&device, NULL));
    char spec[64];
    snprintf(spec, sizeof spec, "adam lr=0.1 schedule=cosine total_steps=%d", STEPS);
    check(talweg_optimizer_create(&opt, device, spec));
    check(talweg_add_tensor(&cubic, opt, "cubic", 1, (size_t[]){TERMS}, NULL));
    check(talweg_allocate(opt));

    cl_int code;
    cl_context context = talweg_device_context(device);
    cl_mem error = clCreateBuffer(context, CL_MEM_READ_WRITE, POINTS * sizeof(float), NULL, &code);
    check_cl(code);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &code);
    check_cl(code);
    build(program, device);

    talweg_view param, grad;
    check(talweg_get_view(&param, cubic, "param"));
    check(talweg_get_view(&grad, cubic, "grad"));
    cl_kernel forward = make_kernel(program, "forward", param, error);
    cl_kernel backward = make_kernel(program, "backward", grad, error);

    /* The queue is in-order, so each launch sees the results of the one before. */
    cl_command_queue queue = talweg_device_queue(device);
    const size_t points = POINTS, terms = TERMS;
    for (int step = 0; step < STEPS; step++) {
        check_cl(clEnqueueNDRangeKernel(queue, forward, 1, NULL, &points, NULL, 0, NULL, NULL));
        check_cl(clEnqueueNDRangeKernel(queue, backward, 1, NULL, &terms, NULL, 0, NULL, NULL));
        check(talweg_step(opt));
    }
    check(talweg_wait(opt));

    float w[TERMS];
    check(talweg_read(cubic, "param", w, TERMS));
    printf("y = %.3f %+.3f x %+.3f x^2 %+.3f x^3\n", w[0], w[1], w[2], w[3]);
    clReleaseKernel(forward);
    clReleaseKernel(backward);
    clReleaseProgram(program);
    clReleaseMemObject(error);
    talweg_optimizer_destroy(opt);
    talweg_device_close(device);
}
