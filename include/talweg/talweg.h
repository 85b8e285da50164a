/** @file
 * Optimizers whose parameters, gradients and state live on an OpenCL device.
 *
 * These conventions hold in all of Talweg's headers:
 *
 * - A function that can fail returns a status, which is TALWEG_OK on success. A failure leaves a
 *   message for talweg_last_error(), and a call that is refused changes nothing.
 * - Besides the errors that a function lists, it returns TALWEG_INVALID for a NULL argument that it
 *   does not allow, TALWEG_NO_MEMORY if memory runs out, and TALWEG_DEVICE_ERROR if the OpenCL
 *   driver fails.
 * - A result named `out` is the first argument.
 * - A *role* is one of a tensor's arrays, by name: "param", "grad", "average", or state of the rule
 *   such as "exp_avg". An unknown role or group gives TALWEG_INVALID.
 * - While the average is swapped in, between talweg_ascend() and the next step, and while a step is
 *   open (see talweg_step_begin()), a call gives TALWEG_INVALID if it would allocate, rearrange,
 *   save or load tensors, or write their parameters.
 * - One thread at a time may use an optimizer. Separate optimizers may share a device. */
#ifndef TALWEG_TALWEG_H
#define TALWEG_TALWEG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <talweg/version.h>

#ifdef __cplusplus
extern "C" {
#endif

/* On Windows, define TALWEG_STATIC to link the static library. Its CMake target does. */
#if !defined(_WIN32)
#define TALWEG_API __attribute__((visibility("default")))
#elif defined(TALWEG_STATIC)
#define TALWEG_API
#elif defined(TALWEG_EXPORTS)
#define TALWEG_API __declspec(dllexport)
#else
#define TALWEG_API __declspec(dllimport)
#endif

/** @name Limits and handles */

#define TALWEG_MAX_RANK 8          /**< Dimensions of a tensor. */
#define TALWEG_MAX_NAME 1023       /**< Bytes in the name of a tensor or group. */
#define TALWEG_MAX_TENSORS 1000000 /**< Tensors in one optimizer. */
#define TALWEG_MAX_RULE_OPTIONS 16 /**< A rule's options, besides those that every rule takes. */
#define TALWEG_MAX_SLOTS 8         /**< State arrays of one rule. */

/** An open OpenCL device, with its queue and its compiled kernels. */
typedef struct talweg_device talweg_device;
/** Groups of tensors, with their update rules and their state. */
typedef struct talweg_optimizer talweg_optimizer;
/** A parameter tensor, with its gradient and its state. It belongs to its optimizer. */
typedef struct talweg_tensor talweg_tensor;

/** @name Errors */

/** What a call that can fail returns. */
typedef enum {
    TALWEG_OK = 0,         /**< Success. */
    TALWEG_INVALID,        /**< An argument, a spec or the order of calls is wrong. */
    TALWEG_NO_DEVICE,      /**< There is no OpenCL platform, or no device fits the selector. */
    TALWEG_NO_MEMORY,      /**< The host or the device is out of memory. */
    TALWEG_DEVICE_ERROR,   /**< The OpenCL driver failed a call. */
    TALWEG_COMPILE_ERROR,  /**< A kernel did not compile. The message includes the compiler's. */
    TALWEG_NONFINITE,      /**< A NaN or infinity kept a step from updating some or all elements. */
    TALWEG_IO_ERROR,       /**< The system could not read, write or send. */
    TALWEG_BAD_FILE,       /**< A file is damaged, or does not fit this optimizer. */
    TALWEG_CALLBACK_ERROR, /**< One of your callbacks reported a failure. */
    TALWEG_STALLED,        /**< Steps are still taken, but they no longer change the weights. */
} talweg_status;

/** Returns the message of this thread's last failure. It is never NULL. */
TALWEG_API const char *talweg_last_error(void);

/** Returns the library's version, as "MAJOR.MINOR.PATCH". */
TALWEG_API const char *talweg_version(void);

/** @name Devices */

/** Counts the OpenCL devices of all platforms.
 * @retval TALWEG_NO_DEVICE There is none. The message says how to install a driver. */
TALWEG_API talweg_status talweg_device_count(size_t *out);

/** Writes a line with the name, kind, memory and platform of device number `index`, from 0. The
 * text is cut to fit the `size` bytes of `out`.
 * @retval TALWEG_NO_DEVICE There is no such device. */
TALWEG_API talweg_status talweg_device_describe(char *out, size_t size, size_t index);

/** Writes a line of advice for each GPU that is installed but has no OpenCL driver. The text is
 * empty if there is no such GPU, and is cut to fit the `size` bytes of `out`.
 * @retval TALWEG_NO_DEVICE There is no device at all. The message then holds the advice. */
TALWEG_API talweg_status talweg_device_advice(char *out, size_t size);

/** Opens a device, with a context and a queue of its own.
 * @param selector "gpu", "cpu", "fp64", an index, or part of a name. NULL takes the environment
 *     variable TALWEG_DEVICE if it is set, else the best GPU, else a CPU. "host" is like NULL, but
 *     prefers a CPU and then a built-in GPU, which suits arrays in host memory.
 * @retval TALWEG_NO_DEVICE No device matches. The message lists the devices. */
TALWEG_API talweg_status talweg_device_open(talweg_device **out, const char *selector);

/** Releases a device, which may be NULL. It stays open until its last optimizer is destroyed, and
 * then waits for its queue. */
TALWEG_API void talweg_device_close(talweg_device *device);

/** Returns the device's name, which is valid as long as the device. */
TALWEG_API const char *talweg_device_name(const talweg_device *device);

/** Sets how kernels walk through memory, for optimizers and solvers that are created afterwards.
 * Call it before other threads use the device.
 * @param tuning As in "gpu width=4 group_size=256 vectors=4". Any part may be left out.
 * @retval TALWEG_INVALID A setting is unknown or out of range. */
TALWEG_API talweg_status talweg_device_tune(talweg_device *device, const char *tuning);

/** Returns the current tuning, in the form that talweg_device_tune() takes. */
TALWEG_API const char *talweg_device_tuning(const talweg_device *device);

/** @name Building an optimizer */

/** Creates an optimizer that has one group, "default", and no tensors yet.
 * @param spec A rule and its options, such as "adamw lr=3e-4 weight_decay=0.1".
 * @retval TALWEG_INVALID The rule or an option is unknown, a value is out of range, or two options
 *     conflict. */
TALWEG_API talweg_status talweg_optimizer_create(talweg_optimizer **out, talweg_device *device,
                                                 const char *spec);

/** Waits for the device, and frees the optimizer and its tensors. `opt` may be NULL.
 * @return What talweg_wait() would. The optimizer is freed whatever the status. */
TALWEG_API talweg_status talweg_optimizer_destroy(talweg_optimizer *opt);

/** Adds a parameter group, which starts with the options of the group "default".
 * @param options Those that differ, such as "weight_decay=0", or NULL. They may begin with another
 *     rule, which has its own default learning rate and options.
 * @retval TALWEG_INVALID The name is taken, or the options are wrong. */
TALWEG_API talweg_status talweg_add_group(talweg_optimizer *opt, const char *name,
                                          const char *options);

/** Adds a tensor to train. It gets its memory at the next talweg_allocate().
 * @param out Receives the tensor, unless it is NULL.
 * @param name A unique name in UTF-8, which checkpoints use.
 * @param shape The sizes of its `rank` dimensions. Elements are in row-major order.
 * @param group A group's name, or NULL for "default".
 * @retval TALWEG_INVALID The name is empty or taken, a limit is passed, or the group's rule cannot
 *     take this shape.
 * @retval TALWEG_NO_MEMORY The tensor has more than 2^31 elements. */
TALWEG_API talweg_status talweg_add_tensor(talweg_tensor **out, talweg_optimizer *opt,
                                           const char *name, size_t rank, const size_t *shape,
                                           const char *group);

/** Adds values that are saved with the run but never trained, such as BatchNorm's statistics. A
 * buffer is always frozen, and its only role is "param", in the group's param_dtype. The arguments
 * and errors are those of talweg_add_tensor(). */
TALWEG_API talweg_status talweg_add_buffer(talweg_tensor **out, talweg_optimizer *opt,
                                           const char *name, size_t rank, const size_t *shape,
                                           const char *group);

/** Counts the bytes of device memory that the optimizer takes once every tensor is allocated. It
 * also works before talweg_allocate(). Buffers of your own are not counted.
 * @param role A role, "tables" for the bookkeeping, "scratch" for a step's work space, or NULL for
 *     the total. */
TALWEG_API talweg_status talweg_memory(uint64_t *out, talweg_optimizer *opt, const char *role);

/** Allocates the tensors that were added since the last call, and compiles their kernels. Their
 * parameters and gradients start at 0. It waits for the device.
 * @retval TALWEG_NO_MEMORY They do not fit. They stay in the optimizer, unallocated.
 * @retval TALWEG_COMPILE_ERROR The driver could not compile a kernel. */
TALWEG_API talweg_status talweg_allocate(talweg_optimizer *opt);

/** @name Changing an optimizer between steps */

/** Frees state whose option is off, such as "average" after ema=off. Freeing "master" sets
 * master=none. It waits for the device.
 * @param group A group's name, or NULL for every group.
 * @retval TALWEG_INVALID The role is still in use. */
TALWEG_API talweg_status talweg_free_role(talweg_optimizer *opt, const char *group,
                                          const char *role);

/** Gives a group a role although its option is off, for example to write a saved "average" under
 * ema=off. If the group lacked the role, it starts at its initial values.
 * @param group A group's name, or NULL for every group whose rule knows the role.
 * @retval TALWEG_INVALID No option controls this role, or the group cannot have it. */
TALWEG_API talweg_status talweg_keep_role(talweg_optimizer *opt, const char *group,
                                          const char *role);

/** Removes `count` tensors from their optimizer, and frees their memory. Their handles and views
 * become invalid, and their names can be used again. Other tensors keep their order, state and
 * views. Remove many in one call, because each call copies the tensors that shared their buffers.
 * @retval TALWEG_INVALID A tensor is listed twice or is in another optimizer, or host memory is on
 *     loan. */
TALWEG_API talweg_status talweg_remove_tensors(talweg_tensor *const *tensors, size_t count);

/** Removes an empty group. Later groups move up, so many are quickest to remove from the last to
 * the first.
 * @retval TALWEG_INVALID The group is "default", or it has tensors. */
TALWEG_API talweg_status talweg_remove_group(talweg_optimizer *opt, const char *name);

/** Sets a tensor's state and step count back to their initial values, in place. Its parameters and
 * master weights stay, and need not be bound. Prodigy's estimate is reset with the last tensor that
 * had taken a step. If the driver fails halfway, call it again. */
TALWEG_API talweg_status talweg_reset_tensor(talweg_tensor *tensor);

/** Gives one tensor other dtypes than its group's. Its state stays where it is, unchanged.
 *
 * Values in Talweg's buffers are converted from the master weights' precision, and their views
 * become invalid. A role in a buffer of your own must be converted by you, and bound again.
 * Checkpoints do not restore dtypes, so repeat the call before a load. The first conversion after
 * talweg_allocate() takes a buffer with room for the tensor's neighbours too, and
 * talweg_release_views() frees what stays unused.
 * @param dtypes "param_dtype=bf16 grad_dtype=f32", or one of the two.
 * @retval TALWEG_INVALID A dtype is unknown or cannot hold a value, or host memory is on loan. */
TALWEG_API talweg_status talweg_reformat(talweg_tensor *tensor, const char *dtypes);

/** For talweg_select_rows(): a new row. */
#define TALWEG_NEW_ROW (-1)
/** For talweg_select_rows(): the parameters of an old row, with initial state. */
#define TALWEG_FRESH_CLONE(row) (-2 - (row))

/** Prunes, clones and appends rows, in tensors that have equally many. It waits for the device.
 *
 * Handles, names and step counts stay. Views of these tensors become invalid. Roles in buffers of
 * your own must be rearranged by you and bound again, and sparse gradients must be given again.
 * Extra memory peaks at one copy of one role.
 * @param rows For each of the `row_count` rows of the result: the old row that it copies with all
 *     its state, or TALWEG_FRESH_CLONE(), or TALWEG_NEW_ROW.
 * @param new_values For each tensor, the parameters of its new rows, in order. NULL, for the list
 *     or for one tensor, gives zeros.
 * @retval TALWEG_INVALID A row is out of range, the row counts differ, or a tensor is a scalar,
 *     sharded, on loan or not allocated. */
TALWEG_API talweg_status talweg_select_rows(talweg_tensor *const *tensors, size_t tensor_count,
                                            const int32_t *rows, size_t row_count,
                                            const float *const *new_values);

/** @name Reading and writing values
 * These calls wait for the device. They give TALWEG_INVALID for a tensor that is not allocated. */

/** Copies `count` values from the host into a role, and rounds them to its storage format.
 * @retval TALWEG_INVALID `count` is not the role's size, or the role cannot hold a value: a finite
 *     one would become infinite (allowed in "grad"), one is not finite in q8 or q4, or one is
 *     negative in state that is never negative. */
TALWEG_API talweg_status talweg_write(talweg_tensor *tensor, const char *role, const float *values,
                                      size_t count);

/** Copies a role to the host, as `count` floats.
 * @retval TALWEG_INVALID `count` is not the role's size, which talweg_role_size() gives. */
TALWEG_API talweg_status talweg_read(talweg_tensor *tensor, const char *role, float *values,
                                     size_t count);

/** Gives the number of steps that have updated this tensor. Bias corrections use it. */
TALWEG_API talweg_status talweg_get_steps(uint64_t *out, talweg_tensor *tensor);

/** Sets the tensor's step count, and sets its average's start and its idle steps to 0.
 * @retval TALWEG_INVALID `steps` is 2^63 or more. */
TALWEG_API talweg_status talweg_set_steps(talweg_tensor *tensor, uint64_t steps);

/** Gives the tensor's step count at which its weight average last restarted. */
TALWEG_API talweg_status talweg_get_average_start(uint64_t *out, talweg_tensor *tensor);

/** Restores what talweg_get_average_start() gave. Call it after talweg_set_steps().
 * @retval TALWEG_INVALID `steps` is above the tensor's step count. */
TALWEG_API talweg_status talweg_set_average_start(talweg_tensor *tensor, uint64_t steps);

/** Gives the number of steps that advanced the tensor's weight average but left the tensor out,
 * since that average last restarted. */
TALWEG_API talweg_status talweg_get_idle_steps(uint64_t *out, talweg_tensor *tensor);

/** Restores what talweg_get_idle_steps() gave. Call it after talweg_set_steps().
 * @retval TALWEG_INVALID `steps` is 2^63 or more. */
TALWEG_API talweg_status talweg_set_idle_steps(talweg_tensor *tensor, uint64_t steps);

/** Restores the tensor's state of adaptive_clip, from the `clip_average` and `clip_steps` that
 * talweg_get_progress() gave. With 0 `steps`, its warm-up starts again.
 * @retval TALWEG_INVALID `steps` is not 0, and `average` is not a finite number above 0. */
TALWEG_API talweg_status talweg_set_clip_average(talweg_tensor *tensor, double average,
                                                 uint64_t steps);

/** A tensor's counts, and the state that has one value for the whole tensor. */
typedef struct {
    uint64_t steps;                  /**< As from talweg_get_steps(). */
    uint64_t average_start;          /**< As from talweg_get_average_start(). */
    uint64_t idle_steps;             /**< As from talweg_get_idle_steps(). */
    float scalars[TALWEG_MAX_SLOTS]; /**< The rule's scalar slots, each at its slot's index. */
    float clip_average;              /**< The average gradient norm that adaptive_clip keeps. */
    uint32_t clip_steps;             /**< The number of norms in that average, during warm-up. */
} talweg_progress;

/** Fills the array `out` for all tensors at once, in the order of talweg_tensor_at().
 * @retval TALWEG_INVALID `count` is not the number of allocated tensors. */
TALWEG_API talweg_status talweg_get_progress(talweg_progress *out, talweg_optimizer *opt,
                                             size_t count);

/** @name Options
 * As a number, a boolean is 0 or 1, and a choice is its index. The words that a numeric option
 * takes, such as "off" and "dynamic", are -1 and -2 in order. A limit such as clip_norm is off at
 * INFINITY. A ratio such as split=4:1:1 is -4001001. */

/** Sets one option for the following steps. Steps that are already queued keep the old value.
 *
 * It neither waits nor compiles, unless the change needs new state or another kernel: the first
 * weight average, for example, or the first use of the gradient norm.
 * @param group A group's name, or NULL for every group that has the option.
 * @retval TALWEG_INVALID The option is unknown or can no longer change, or the value is out of
 *     range or conflicts with another option. */
TALWEG_API talweg_status talweg_set(talweg_optimizer *opt, const char *group, const char *key,
                                    double value);

/** Gives the value of the option `key`.
 * @param group A group's name, or NULL for "default".
 * @retval TALWEG_INVALID The group's rule has no such option. */
TALWEG_API talweg_status talweg_get(double *out, talweg_optimizer *opt, const char *group,
                                    const char *key);

/** Sets several options at once, from text. Otherwise it is like talweg_set().
 * @param options As in "schedule=cosine total_steps=1000". The value "default" gives an option its
 *     default again. */
TALWEG_API talweg_status talweg_configure(talweg_optimizer *opt, const char *group,
                                          const char *options);

/** Gives a spec that recreates a group. It is valid until the next call of this function on `opt`.
 * @param group A group's name, or NULL for "default". */
TALWEG_API talweg_status talweg_get_spec(const char **out, talweg_optimizer *opt,
                                         const char *group);

/** @name Stepping */

/** Enqueues one update of all tensors from their gradients, and returns without waiting for it.
 *
 * It does wait if the device is 400 steps behind, and for the other ranks of a sharded optimizer.
 * If you never call talweg_wait(), this returns its reports instead, at most 800 steps late. The
 * step is taken all the same.
 * @retval TALWEG_INVALID A tensor is not allocated, lacks a buffer or overlaps another, or the
 *     average is swapped in. */
TALWEG_API talweg_status talweg_step(talweg_optimizer *opt);

/** Waits for all steps so far, and reports what went wrong in them. Each event is reported once.
 * @retval TALWEG_NONFINITE Elements kept their old values because of a NaN or infinity, or
 *     clip_norm had to skip a step.
 * @retval TALWEG_STALLED 100 steps in a row were skipped, or came after a schedule had reached 0.
 * @retval TALWEG_INVALID A row index of a sparse gradient was out of range. */
TALWEG_API talweg_status talweg_wait(talweg_optimizer *opt);

/** Enqueues a kernel that sets all gradients to 0. The option zero_grad does that within the step.
 * @retval TALWEG_INVALID A gradient is in a read-only buffer, or a tensor is not allocated. */
TALWEG_API talweg_status talweg_zero_grad(talweg_optimizer *opt);

/** Makes later steps divide the gradients by `scale`, in fp32, for a framework that has its own
 * loss scaler. Unlike the option loss_scale, it costs no extra pass and is not saved.
 * @retval TALWEG_INVALID `scale` is outside 2^-60 to 2^60. */
TALWEG_API talweg_status talweg_set_grad_scale(talweg_optimizer *opt, double scale);

/** Opens a step that takes one tensor at a time, as the backward pass produces the gradients. Call
 * talweg_step_tensor() for each, and then talweg_step_end(). Until then, options cannot change, and
 * state cannot be read or written.
 * @retval TALWEG_INVALID The optimizer is sharded, or an option needs all gradients before the
 *     first update: see talweg_needs_all_gradients(). */
TALWEG_API talweg_status talweg_step_begin(talweg_optimizer *opt);

/** Enqueues one tensor's update in the open step. Later commands on the queue see its new weights,
 * and may reuse its gradient's buffer. After a refusal, the step stays open.
 * @retval TALWEG_INVALID No step is open, or the tensor has had its update or lacks a buffer. */
TALWEG_API talweg_status talweg_step_tensor(talweg_tensor *tensor);

/** Ends the open step. Tensors that were not given are left out of it.
 * @return What talweg_step() would, or TALWEG_INVALID if no step is open. */
TALWEG_API talweg_status talweg_step_end(talweg_optimizer *opt);

/** Closes the open step for now, between two backward passes that belong to one step. Any call may
 * follow. Under Prodigy, all tensors must be given before the first pause.
 * @return What talweg_step_end() would. */
TALWEG_API talweg_status talweg_step_pause(talweg_optimizer *opt);

/** Opens a paused step again, for more tensors or for talweg_step_end().
 * @retval TALWEG_INVALID The last step was not paused. */
TALWEG_API talweg_status talweg_step_resume(talweg_optimizer *opt);

/** Returns the name of an option that is on and needs all gradients before the first update, such
 * as "clip_norm", or NULL if there is none. */
TALWEG_API const char *talweg_needs_all_gradients(const talweg_optimizer *opt);

/** Tells whether a row whose gradient is 0 keeps its weights and state under a group's current
 * options. If so, sparse=true gives the same results as dense gradients.
 * @param group A group's name, or NULL for "default". */
TALWEG_API talweg_status talweg_can_skip_rows(bool *out, const talweg_optimizer *opt,
                                              const char *group);

/** @name Leaving tensors out */

/** Freezes or unfreezes a tensor. A frozen tensor keeps its parameters, state and step count, and
 * does not count in the gradient norm. Its weight average still moves toward its parameters.
 *
 * A tensor that is frozen before talweg_allocate() has no state. Once it is unfrozen, the next call
 * that needs the state, such as a step, allocates it and waits for the device.
 * @retval TALWEG_INVALID It is a buffer, which cannot be unfrozen. */
TALWEG_API talweg_status talweg_freeze(talweg_tensor *tensor, bool frozen);

/** Returns whether the tensor is frozen. */
TALWEG_API bool talweg_is_frozen(const talweg_tensor *tensor);

/** Freezes a tensor for the next step only, as when it has no gradient. A skipped step counts. */
TALWEG_API talweg_status talweg_sit_out(talweg_tensor *tensor);

/** Undoes talweg_sit_out(), for example after the step was refused. */
TALWEG_API talweg_status talweg_cancel_sit_out(talweg_tensor *tensor);

/** @name Moving the parameters for a while */

/** Puts each tensor's weight average into "param", for evaluation. A group that has look-ahead and
 * no average gets its iterate there. The training weights are kept in a copy on the device, which
 * talweg_read() gives as the role "stash".
 * @retval TALWEG_INVALID No group has an average or look-ahead. */
TALWEG_API talweg_status talweg_swap_in_average(talweg_optimizer *opt);

/** Restores the training weights, bit for bit, and waits for the device. An element that you
 * changed during the swap keeps its new value, and its average restarts from that. Rounding an
 * element to 16 bits does not count as a change.
 * @retval TALWEG_INVALID The average is not swapped in, or other tensors are on loan than were. */
TALWEG_API talweg_status talweg_swap_out_average(talweg_optimizer *opt);

/** Returns whether the average is swapped in. */
TALWEG_API bool talweg_is_swapped(const talweg_optimizer *opt);

/** Moves the parameters a distance `radius` along the gradient, for sharpness-aware minimisation.
 * Then compute the gradient again and step: the step first restores the parameters, bit for bit,
 * even if it is skipped.
 *
 * The move respects maximize, bounds, frozen tensors and row masks, and clears the gradient under
 * zero_grad=true. A gradient that is 0 or not finite moves nothing.
 * @retval TALWEG_INVALID `radius` is negative or not finite, or a group has sparse=true. */
TALWEG_API talweg_status talweg_ascend(talweg_optimizer *opt, double radius);

/** @name Statistics */

/** The numbers to log about a run. */
typedef struct {
    uint64_t step;      /**< Steps taken, not counting the skipped ones. */
    uint64_t skipped;   /**< Steps skipped. */
    uint64_t held_back; /**< Element updates dropped so far, for a NaN or infinity. */
    double lr;          /**< The group's scheduled rate at the last step, or else for the first. */
    double grad_norm;   /**< Of the last step, unscaled and unclipped. NaN if not measured. */
    double loss_scale;  /**< The loss scale for the next backward pass. */
    uint64_t streak;    /**< Finite steps since a dynamic loss scale last changed. */
} talweg_stats;

/** Enqueues a snapshot of the statistics, without waiting. It replaces one that was not read. */
TALWEG_API talweg_status talweg_stats_request(talweg_optimizer *opt);

/** Returns whether a requested snapshot has arrived, so that talweg_stats_read() will not wait. */
TALWEG_API bool talweg_stats_ready(talweg_optimizer *opt);

/** Gives the requested snapshot. It waits for that, but not for later work. If none was requested,
 * it takes one now.
 * @param group The group whose `lr` to give, or NULL for "default". */
TALWEG_API talweg_status talweg_stats_read(talweg_stats *out, talweg_optimizer *opt,
                                           const char *group);

/** Restores the run's counts and a dynamic loss scale from `stats`, for a program that keeps them
 * in its own checkpoints. It waits for the device.
 * @retval TALWEG_INVALID A count or the loss scale is out of range. */
TALWEG_API talweg_status talweg_stats_write(talweg_optimizer *opt, const talweg_stats *stats);

/** A tensor's L2 norms in the last step, under monitor=true. With a sparse gradient or a row mask,
 * they cover the rows that took part. For a tensor that was left out, they are 0, NaN and 0. */
typedef struct {
    double grad_norm;   /**< Unscaled and unclipped. It is measured in a skipped step too. */
    double weight_norm; /**< Of the weights after the step. */
    double update_norm; /**< Of the change to the weights, including weight decay. */
} talweg_tensor_stats;

/** Enqueues a snapshot of all tensors' norms, without waiting. It replaces one that was not read.
 * @retval TALWEG_INVALID The option monitor is off, or a step is open. */
TALWEG_API talweg_status talweg_tensor_stats_request(talweg_optimizer *opt);

/** Returns whether that snapshot has arrived, so that talweg_tensor_stats_read() will not wait. */
TALWEG_API bool talweg_tensor_stats_ready(talweg_optimizer *opt);

/** Fills the array `out` from the requested snapshot, in the order of talweg_tensor_at(). It waits
 * for the snapshot, but not for later work. If none was requested, it requests one now.
 * @retval TALWEG_INVALID `count` is not the number of tensors, or the request fails. */
TALWEG_API talweg_status talweg_tensor_stats_read(talweg_tensor_stats *out, talweg_optimizer *opt,
                                                  size_t count);

/** @name Listing groups, tensors and roles */

/** Returns the name of group number `index`, or NULL past the last. Group 0 is "default". */
TALWEG_API const char *talweg_group_at(const talweg_optimizer *opt, size_t index);

/** Returns tensor number `index`, in the order in which they were added, or NULL past the last. */
TALWEG_API talweg_tensor *talweg_tensor_at(const talweg_optimizer *opt, size_t index);

/** Finds a tensor by its name.
 * @retval TALWEG_INVALID There is no such tensor. */
TALWEG_API talweg_status talweg_find_tensor(talweg_tensor **out, const talweg_optimizer *opt,
                                            const char *name);

/** Returns the tensor's name, which is valid as long as the tensor. */
TALWEG_API const char *talweg_tensor_name(const talweg_tensor *tensor);

/** Returns the name of the tensor's group. */
TALWEG_API const char *talweg_tensor_group(const talweg_tensor *tensor);

/** Returns the tensor's number of dimensions. */
TALWEG_API size_t talweg_tensor_rank(const talweg_tensor *tensor);

/** Returns the sizes of the tensor's dimensions, which are valid as long as the tensor. */
TALWEG_API const size_t *talweg_tensor_shape(const talweg_tensor *tensor);

/** Returns the name of the tensor's role number `index`, or NULL past the last. */
TALWEG_API const char *talweg_role_at(const talweg_tensor *tensor, size_t index);

/** Gives the number of values in a role: the `count` for talweg_read() and talweg_write(). */
TALWEG_API talweg_status talweg_role_size(size_t *out, const talweg_tensor *tensor,
                                          const char *role);

/** @name Rules
 * The same structs describe the built-in rules and your own. */

/** The type of an option. In a rule's source, it is a field of `Options`. */
typedef enum {
    TALWEG_NUMBER,  /**< A number in the option's range. A `float` in the source. */
    TALWEG_DECAY,   /**< A number. The source also gets `one_minus_NAME` and `log_NAME`. */
    TALWEG_INTEGER, /**< A whole number in the range. A `float` in the source. */
    TALWEG_BOOLEAN, /**< `true` or `false`. An `int` in the source. */
    TALWEG_CHOICE,  /**< One of the option's `words`. In the source, its index as an `int`. */
} talweg_option_kind;

/** Facts about a built-in option. */
typedef enum {
    TALWEG_STORAGE = 1,             /**< It sets a format, and is fixed once there are tensors. */
    TALWEG_DIVIDES_TENSORS = 2,     /**< It says how a tensor divides into matrices. */
    TALWEG_NEEDS_ALL_GRADIENTS = 4, /**< When it is on, updates wait for the last gradient. */
    TALWEG_NEEDS_ALL_ROWS = 8,      /**< When it is on, sparse=true is refused. */
    TALWEG_TAKES_RATIO = 16,        /**< It also takes unequal parts, such as 4:1:1. */
} talweg_option_flag;

/** An option of a rule or a solver. */
typedef struct {
    const char *name;        /**< Its key in a spec. */
    talweg_option_kind kind; /**< Its type. */
    double initial;          /**< Its default. */
    const char *range;       /**< Such as "[0, 1)" or "(0, inf)". NULL allows any finite number. */
    const char *help;        /**< A line that describes it. */
    const char *words;       /**< "a b c": the choices 0, 1, 2, or with a range, -1, -2, -3. */
    unsigned flags;          /**< Bits of #talweg_option_flag. 0 in a rule of your own. */
} talweg_option;

/** How a slot is stored. All but TALWEG_SCALAR have a value for each element. */
typedef enum {
    /** In the group's state_dtype. */
    TALWEG_SIGNED,
    /** Like TALWEG_SIGNED, for values that are never negative, so that q8 and q4 cover a wider
     * range. An update that would make one negative is dropped, as for a NaN. */
    TALWEG_NONNEGATIVE,
    /** Always in fp32. */
    TALWEG_PRECISE,
    /** Always in fp32, and starts as a copy of the parameters. */
    TALWEG_WEIGHTS,
    /** One fp32 value for the whole tensor, which `rule_prepare` updates. */
    TALWEG_SCALAR,
    /** Like TALWEG_WEIGHTS, but it moves by the same amount when the caller changes the parameters
     * in place. For a point that the rule derives the weights from, or measures a distance to. */
    TALWEG_ITERATE,
    /** Like TALWEG_SIGNED, but keeps 8 bits under q4. For state such as a step size. */
    TALWEG_WIDE_SIGNED,
    /** Like TALWEG_NONNEGATIVE, but keeps 8 bits under q4. */
    TALWEG_WIDE_NONNEGATIVE,
    /** Like TALWEG_SIGNED, but in bf16 under q8 and q4. For an average over thousands of steps. */
    TALWEG_SLOW_SIGNED,
} talweg_slot_kind;

/** An array of state that a rule keeps for each tensor, such as a momentum. */
typedef struct {
    const char *name;      /**< The name of its role, and of its field in the source. */
    talweg_slot_kind kind; /**< How it is stored. */
    const char *needs;     /**< An option: the slot exists once that is not 0. NULL: always. */
    const char *initial;   /**< The option or the number that it starts as. NULL is 0. */
} talweg_slot;

/** What a rule needs besides each element's own values. This is unrelated to an OpenCL driver. */
typedef enum {
    TALWEG_ELEMENTWISE,   /**< Nothing. */
    TALWEG_SCHEDULE_FREE, /**< Control of the role "average". */
    TALWEG_TENSOR_NORMS,  /**< Two norms over the tensor, of what `rule_survey` returns. */
    TALWEG_FACTORED,      /**< Those norms, and mean squares by row and by column. */
    TALWEG_ORTHOGONAL,    /**< Its matrices, made orthogonal. */
    TALWEG_POOLED,        /**< Two sums over all tensors, after each step. */
    TALWEG_ROTATED,       /**< Adam's step for its matrices, taken in a learned basis. */
} talweg_driver;

/** Facts about a rule. A rule of your own may set the first two. The others follow from the rule's
 * #talweg_driver, and only talweg_rule_flags() gives them. */
typedef enum {
    TALWEG_SIZES_OWN_STEPS = 1, /**< Only the first step uses lr, so a schedule is refused. */
    TALWEG_RESTS_AT_ZERO = 2,   /**< A gradient of 0 changes nothing but slots that have `needs`. */
    TALWEG_TAKES_SHARDS = 4,    /**< A part of a tensor is updated as it would be in the whole. */
    TALWEG_IGNORES_SHAPE = 8,   /**< A tensor's elements may come in any shape and order. */
    TALWEG_POOLS = 16,          /**< A step ends with sums over all tensors. */
} talweg_rule_flag;

/** An update rule. Its name, and those of its options, slots and choices, are a lower-case letter
 * and up to 30 more lower-case letters, digits or underscores. */
typedef struct {
    const char *name;             /**< The first word of a spec. */
    const char *help;             /**< A line that describes it. */
    const char *source;           /**< OpenCL C that defines `rule_update`. */
    const talweg_option *options; /**< Its own options, up to one with a NULL name. May be NULL. */
    const talweg_slot *slots;     /**< Its state, up to a slot with a NULL name. May be NULL. */
    const char *defaults;         /**< Other defaults for options, as in "lr=0.01". May be NULL. */
    talweg_driver driver;         /**< In your rule, TALWEG_ELEMENTWISE or TALWEG_TENSOR_NORMS. */
    unsigned flags;               /**< Bits of #talweg_rule_flag. */
} talweg_rule;

/** Checks, copies and compiles a rule, which the specs of later optimizers on `device` can name.
 * Registering a name again replaces the rule for later optimizers.
 * @retval TALWEG_INVALID The description is wrong, or the name is that of a built-in rule.
 * @retval TALWEG_COMPILE_ERROR The source does not compile. In the message, "rule:5:16" means its
 *     line 5, column 16. */
TALWEG_API talweg_status talweg_register_rule(talweg_device *device, const talweg_rule *rule);

/** Returns rule number `index`, or NULL past the last. The built-in rules come first, and then
 * those registered on `device`, which may be NULL. */
TALWEG_API const talweg_rule *talweg_rule_at(talweg_device *device, size_t index);

/** Returns all the bits of #talweg_rule_flag that hold for a rule. */
TALWEG_API unsigned talweg_rule_flags(const talweg_rule *rule);

/** Gives a rule's option number `index`, with the rule's default for it. The rule's own options
 * come first, and then those that every rule takes.
 * @return False past the last option. */
TALWEG_API bool talweg_option_at(talweg_option *out, const talweg_rule *rule, size_t index);

/** Returns whether the option `key` applies to the whole optimizer, as clip_norm does, and so
 * cannot differ between groups. */
TALWEG_API bool talweg_option_is_global(const char *key);

/** Returns whether two values or option names mean the same, as "f32" and "float32" do, or "lr" and
 * "learning_rate". Case is ignored. False if either is NULL. */
TALWEG_API bool talweg_are_synonyms(const char *a, const char *b);

#ifdef __cplusplus
}
#endif

#include <talweg/checkpoint.h>

#endif
