/* The four calls of CLBlast that Talweg and its trainer make. Products are column-major, as the
 * trainer asks for them, and take a work-item for each element. */
#include <clblast_c.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, misc-misplaced-const): the signatures are CLBlast's. */

/* A layout is an offset, the step to the next row, and the step to the next column. */
static const char *source =
    "kernel void product(global const float *a, global const float *b, global float *c,\n"
    "                    ulong4 in_a, ulong4 in_b, ulong4 in_c, ulong depth, float2 scale) {\n"
    "    const size_t row = get_global_id(0), column = get_global_id(1);\n"
    "    float sum = 0;\n"
    "    for (size_t i = 0; i < depth; i++)\n"
    "        sum += a[in_a.x + row * in_a.y + i * in_a.z] * b[in_b.x + i * in_b.y + column * "
    "in_b.z];\n"
    "    c += in_c.x + row * in_c.y + column * in_c.z;\n"
    "    *c = scale.x * sum + (scale.y == 0 ? 0 : scale.y * *c);\n"
    "}\n";

static cl_kernel kernel;

static void compile(cl_command_queue queue)
{
    cl_context context;
    clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 0, NULL, "", NULL, NULL);
    kernel = clCreateKernel(program, "product", NULL);
    clReleaseProgram(program);
}

static cl_ulong4 layout_of(size_t offset, size_t stride, CLBlastTranspose transpose)
{
    return transpose == CLBlastTransposeNo ? (cl_ulong4){{offset, 1, stride}}
                                           : (cl_ulong4){{offset, stride, 1}};
}

CLBlastStatusCode CLBlastSgemmWithTempBuffer(
    CLBlastLayout layout, CLBlastTranspose a_transpose, CLBlastTranspose b_transpose, size_t m,
    size_t n, size_t k, float alpha, cl_mem a_buffer, size_t a_offset, size_t a_ld, cl_mem b_buffer,
    size_t b_offset, size_t b_ld, float beta, cl_mem c_buffer, size_t c_offset, size_t c_ld,
    cl_command_queue *queue, cl_event *event, cl_mem temp_buffer)
{
    if (layout != CLBlastLayoutColMajor)
        return CLBlastNotImplemented;
    if (!kernel)
        compile(*queue);
    const cl_mem buffers[] = {a_buffer, b_buffer, c_buffer};
    const cl_ulong4 layouts[] = {layout_of(a_offset, a_ld, a_transpose),
                                 layout_of(b_offset, b_ld, b_transpose),
                                 layout_of(c_offset, c_ld, CLBlastTransposeNo)};
    for (cl_uint i = 0; i < 3; i++) {
        clSetKernelArg(kernel, i, sizeof(cl_mem), &buffers[i]);
        clSetKernelArg(kernel, 3 + i, sizeof *layouts, &layouts[i]);
    }
    clSetKernelArg(kernel, 6, sizeof(cl_ulong), &(cl_ulong){k});
    clSetKernelArg(kernel, 7, sizeof(cl_float2), &(cl_float2){{alpha, beta}});
    return clEnqueueNDRangeKernel(*queue, kernel, 2, NULL, (size_t[]){m, n}, (size_t[]){1, 1}, 0,
                                  NULL, event);
}

CLBlastStatusCode CLBlastSGemmTempBufferSize(CLBlastLayout layout, CLBlastTranspose a_transpose,
                                             CLBlastTranspose b_transpose, size_t m, size_t n,
                                             size_t k, size_t a_offset, size_t a_ld,
                                             size_t b_offset, size_t b_ld, size_t c_offset,
                                             size_t c_ld, cl_command_queue *queue,
                                             size_t *temp_buffer_size)
{
    *temp_buffer_size = 0;
    return CLBlastSuccess;
}

CLBlastStatusCode CLBlastOverrideParameters(cl_device_id device, const char *kernel_name,
                                            CLBlastPrecision precision, size_t num_parameters,
                                            const char **parameters_names,
                                            const size_t *parameters_values)
{
    return CLBlastSuccess;
}

CLBlastStatusCode CLBlastClearCache(void)
{
    if (kernel)
        clReleaseKernel(kernel);
    kernel = NULL;
    return CLBlastSuccess;
}
/* NOLINTEND(misc-unused-parameters, misc-misplaced-const) */
