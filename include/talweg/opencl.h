/** @file
 * Sharing a queue, buffers and events between Talweg and your own OpenCL code. */
#ifndef TALWEG_OPENCL_H
#define TALWEG_OPENCL_H

/* Talweg works with any target version of OpenCL. A caller who has not set one may still set one
 * for CL/opencl.hpp, so declare the newest calls, and keep those of OpenCL 1.2 free of warnings. */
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

/** @name Queues */

/** Opens the device behind your queue. Talweg retains the queue, and puts all its work there.
 * @retval TALWEG_INVALID The queue is out-of-order.
 * @retval TALWEG_NO_DEVICE Its device is unavailable, or cannot compile OpenCL C 1.2. */
TALWEG_API talweg_status talweg_device_from_queue(talweg_device **out, cl_command_queue queue);

/** Returns the device's in-order queue, without retaining it. Enqueue your own kernels there. */
TALWEG_API cl_command_queue talweg_device_queue(const talweg_device *device);

/** Returns the device's context, without retaining it. */
TALWEG_API cl_context talweg_device_context(const talweg_device *device);

/** Returns the device's OpenCL id, without retaining it. */
TALWEG_API cl_device_id talweg_device_id(const talweg_device *device);

/** Makes CLBlast's GEMM about ten times faster on a CPU device, for programs that call CLBlast
 * themselves. On other devices it does nothing. The settings hold for the whole process, so call it
 * before any thread uses CLBlast.
 * @retval TALWEG_INVALID Talweg was built without CLBlast. */
TALWEG_API talweg_status talweg_tune_clblast(talweg_device *device);

/** Like talweg_step(), but the step starts after the `wait_count` events of `wait_list`.
 * @param done Unless it is NULL, receives an event for the whole step, which you release. It
 *     receives NULL if no step was taken, and an event if the status only reports on earlier steps.
 */
TALWEG_API talweg_status talweg_step_after(talweg_optimizer *opt, cl_uint wait_count,
                                           const cl_event *wait_list, cl_event *done);

/** @name Talweg's buffers */

/** A place in device memory. */
typedef struct {
    cl_mem buffer; /**< The buffer, which may hold other arrays too. */
    size_t offset; /**< Where the array starts, in elements of its storage format. */
} talweg_view;

/** Gives the place of a role on the device, for your kernels. The buffer is not retained.
 *
 * The view is valid until the tensor is resized, reformatted, bound again or removed, the role is
 * freed, talweg_release_views() is called, or the optimizer is destroyed. A role that starts as a
 * copy of the weights, such as "average", is filled by the next step or write.
 * @retval TALWEG_INVALID The tensor is not allocated, or the role has no view: it is a scalar, is
 *     sharded, or is computed from "param". Use talweg_read() for those. */
TALWEG_API talweg_status talweg_get_view(talweg_view *out, talweg_tensor *tensor, const char *role);

/** Invalidates all views of the optimizer's tensors, and frees the memory that was kept for their
 * sake, such as the gaps that removed tensors left. It waits for the device. */
TALWEG_API talweg_status talweg_release_views(talweg_optimizer *opt);

/** Gives the place of the one float that your backward pass multiplies the loss by. Without the
 * option loss_scale, it is 1. */
TALWEG_API talweg_status talweg_get_loss_scale_view(talweg_view *out, talweg_optimizer *opt);

/** @name Your buffers */

/** Keeps a role in your buffer instead of Talweg's. Bind the role once before talweg_allocate(),
 * and again whenever you like between steps.
 *
 * Talweg retains the buffer until it is replaced, and touches no byte outside the tensor. It never
 * clears bound parameters. Sub-buffers work.
 * @param role "param", "grad" or "row_mask".
 * @param buffer Your buffer, or NULL to provide one later, before the tensor's next step.
 * @param offset Where the tensor starts, in elements of the role's storage format.
 * @retval TALWEG_INVALID The role is allocated in Talweg's buffers already, or the buffer is too
 *     small, an image, of another context, write-only, or read-only for "param". */
TALWEG_API talweg_status talweg_bind(talweg_tensor *tensor, const char *role, cl_mem buffer,
                                     size_t offset);

/** Gives a tensor of a sparse group its gradient. Talweg retains both buffers, and every step reads
 * them until the next call. It allocates scratch memory if `count` is larger than ever before.
 * @param indices `count` row indices, as 32-bit integers. They may repeat.
 * @param gradients `count` rows of values, in grad_dtype.
 * @param count The number of rows, which may be 0.
 * @retval TALWEG_INVALID The tensor is not sparse or not allocated, a buffer is too small, or there
 *     are 2^31 values or more. */
TALWEG_API talweg_status talweg_set_rows(talweg_tensor *tensor, talweg_view indices,
                                         talweg_view gradients, size_t count);

/** Like talweg_select_rows(), for `rows` (32-bit integers) and `new_values` (in param_dtype) that
 * are on the device. Both are read before it returns. Only `rows` passes through the host. */
TALWEG_API talweg_status talweg_select_rows_on_device(talweg_tensor *const *tensors,
                                                      size_t tensor_count, talweg_view rows,
                                                      size_t row_count,
                                                      const talweg_view *new_values);

#ifdef __cplusplus
}
#endif

#endif
