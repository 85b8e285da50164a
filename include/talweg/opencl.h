/* Talweg beside the caller's own OpenCL code: its queue, buffers and events. */
#ifndef TALWEG_OPENCL_H
#define TALWEG_OPENCL_H

/* Talweg suits any version that the caller targets. One who has named none yet may still do so for
 * CL/opencl.hpp, so declare the newest calls, and keep those of OpenCL 1.2 free of warnings. */
#if !defined(CL_TARGET_OPENCL_VERSION) && defined(CL_HPP_TARGET_OPENCL_VERSION)
#define CL_TARGET_OPENCL_VERSION CL_HPP_TARGET_OPENCL_VERSION
#elif !defined(CL_TARGET_OPENCL_VERSION)
#define CL_TARGET_OPENCL_VERSION 300
#ifndef CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#endif
#endif
#ifdef __APPLE__
#include <OpenCL/cl.h>
#else
#include <CL/cl.h>
#endif

#include <talweg/talweg.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Opens the device behind an in-order queue, which is retained. All work goes to that queue. */
TALWEG_API talweg_status talweg_device_from_queue(talweg_device **out, cl_command_queue queue);

/* These handles are lent, not retained. */
TALWEG_API cl_command_queue talweg_device_queue(const talweg_device *device);
TALWEG_API cl_context talweg_device_context(const talweg_device *device);
TALWEG_API cl_device_id talweg_device_id(const talweg_device *device);

/* For a program that calls CLBlast itself, as talweg-train does; no rule or solver uses it. On a
 * CPU device, replaces CLBlast's GEMM settings with ones about ten times faster; elsewhere it does
 * nothing. They hold for the whole process. Call it before any thread uses CLBlast. It fails in a
 * build without CLBlast. */
TALWEG_API talweg_status talweg_tune_clblast(talweg_device *device);

typedef struct {
    cl_mem buffer;
    size_t offset; /* in elements of the storage format */
} talweg_view;

/* Where a role lives, until the tensor is resized or bound again, the role freed, the views
 * released, or the optimizer destroyed. */
TALWEG_API talweg_status talweg_get_view(talweg_view *out, talweg_tensor *tensor, const char *role);
/* Ends the views of all tensors, and frees the memory that was kept only because they showed a part
 * of it, as after another tensor was resized. */
TALWEG_API talweg_status talweg_release_views(talweg_optimizer *opt);
/* One float: what the caller's kernels multiply the loss by. */
TALWEG_API talweg_status talweg_get_loss_scale_view(talweg_view *out, talweg_optimizer *opt);

/* Keeps "param", "grad" or "row_mask" in the caller's buffer, which is retained. Bind a role first
 * before talweg_allocate, and again at will between steps. A NULL buffer promises one before the
 * tensor next takes part in a step. */
TALWEG_API talweg_status talweg_bind(talweg_tensor *tensor, const char *role, cl_mem buffer,
                                     size_t offset);

/* Gives a tensor of a sparse group its gradient: `count` 32-bit row indices, which may repeat, and
 * as many rows of values. The buffers are retained, and serve every step until the next call. */
TALWEG_API talweg_status talweg_set_rows(talweg_tensor *tensor, talweg_view indices,
                                         talweg_view gradients, size_t count);

/* talweg_select_rows, with 32-bit `rows` and new values in param_dtype that are on the device. The
 * buffers are read before it returns. */
TALWEG_API talweg_status talweg_select_rows_on_device(talweg_tensor *const *tensors,
                                                      size_t tensor_count, talweg_view rows,
                                                      size_t row_count,
                                                      const talweg_view *new_values);

/* A step that starts after `wait_list`. `done` may be NULL. It gets an event if the step was
 * taken, even with a report, and otherwise NULL. The caller releases it. */
TALWEG_API talweg_status talweg_step_after(talweg_optimizer *opt, cl_uint wait_count,
                                           const cl_event *wait_list, cl_event *done);

#ifdef __cplusplus
}
#endif

#endif
