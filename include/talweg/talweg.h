/* Talweg: optimizers whose parameters, gradients and state live on an OpenCL device.
 *
 * A call that fails returns a status, leaves a message for talweg_last_error and changes nothing.
 * One optimizer belongs to one thread at a time; separate optimizers may share a device. */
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

#define TALWEG_MAX_RANK 8
#define TALWEG_MAX_NAME 1023       /* bytes in the name of a tensor or group */
#define TALWEG_MAX_TENSORS 1000000 /* in one optimizer */
#define TALWEG_MAX_RULE_OPTIONS 16 /* besides the options that every rule takes */
#define TALWEG_MAX_SLOTS 8         /* of one rule */

typedef struct talweg_device talweg_device;
typedef struct talweg_optimizer talweg_optimizer;
typedef struct talweg_tensor talweg_tensor;

/* Errors */

typedef enum {
    TALWEG_OK = 0,
    TALWEG_INVALID,        /* an argument, a spec or the order of calls is wrong */
    TALWEG_NO_DEVICE,      /* no OpenCL platform, or no device that fits the selector */
    TALWEG_NO_MEMORY,      /* on the host or on the device */
    TALWEG_DEVICE_ERROR,   /* the OpenCL driver failed a call */
    TALWEG_COMPILE_ERROR,  /* a kernel did not compile; the message holds the compiler's */
    TALWEG_NONFINITE,      /* a step held elements back, or was skipped, for a NaN or infinity */
    TALWEG_IO_ERROR,       /* the system could not read, write or send */
    TALWEG_BAD_FILE,       /* a file is damaged, or does not fit this optimizer */
    TALWEG_CALLBACK_ERROR, /* a solver's callback reported a failure */
    TALWEG_STALLED,        /* steps go by, and the run has stopped learning */
} talweg_status;

/* The message of this thread's last failure. Never NULL. */
TALWEG_API const char *talweg_last_error(void);
TALWEG_API const char *talweg_version(void);

/* Devices */

/* Devices are numbered from 0 over all platforms. A description is cut to `size` bytes. */
TALWEG_API talweg_status talweg_device_count(size_t *out);
TALWEG_API talweg_status talweg_device_describe(char *out, size_t size, size_t index);
/* What to do about each GPU that is present but not listed, a line for each; empty if none is. */
TALWEG_API talweg_status talweg_device_advice(char *out, size_t size);

/* `selector` is "gpu", "cpu", an index or part of a name. NULL takes TALWEG_DEVICE if it is set,
 * else the best GPU, else a CPU. "host" is the same for arrays in host memory, but prefers a CPU,
 * then a built-in GPU. A device lives on until the last of its optimizers is destroyed. */
TALWEG_API talweg_status talweg_device_open(talweg_device **out, const char *selector);
TALWEG_API void talweg_device_close(talweg_device *device);
TALWEG_API const char *talweg_device_name(const talweg_device *device);

/* Sets how kernels walk memory, for optimizers and solvers created afterwards:
 * "gpu width=4 group_size=256 vectors=4". Any part may be left out. */
TALWEG_API talweg_status talweg_device_tune(talweg_device *device, const char *tuning);
/* The tuning in force, in the form that talweg_device_tune takes. */
TALWEG_API const char *talweg_device_tuning(const talweg_device *device);

/* Building an optimizer */

/* `spec` is a rule and its options: "adamw lr=3e-4 weight_decay=0.1". */
TALWEG_API talweg_status talweg_optimizer_create(talweg_optimizer **out, talweg_device *device,
                                                 const char *spec);
/* Always destroys. Returns what talweg_wait would have had to report. */
TALWEG_API talweg_status talweg_optimizer_destroy(talweg_optimizer *opt);

/* A group starts from the options of the group "default". `options` may begin with another rule,
 * which brings its own rate and options. */
TALWEG_API talweg_status talweg_add_group(talweg_optimizer *opt, const char *name,
                                          const char *options);
/* A NULL `group` is "default". The tensor belongs to the optimizer; `out` may be NULL. */
TALWEG_API talweg_status talweg_add_tensor(talweg_tensor **out, talweg_optimizer *opt,
                                           const char *name, size_t rank, const size_t *shape,
                                           const char *group);
/* Values that are saved with the run but never trained, such as BatchNorm's statistics: a frozen
 * tensor with no role but "param", in the group's param_dtype. */
TALWEG_API talweg_status talweg_add_buffer(talweg_tensor **out, talweg_optimizer *opt,
                                           const char *name, size_t rank, const size_t *shape,
                                           const char *group);
/* The device bytes that `role` takes once every tensor is allocated. "tables" is the bookkeeping,
 * "scratch" what a step works in, and NULL the total. */
TALWEG_API talweg_status talweg_memory(uint64_t *out, talweg_optimizer *opt, const char *role);
/* Lays out the tensors added since the last call, zeroed, and compiles their kernels. */
TALWEG_API talweg_status talweg_allocate(talweg_optimizer *opt);
/* Discards state whose option is off, such as "average" after ema=off, and frees its memory.
 * Freeing "master" sets master=none. A NULL `group` is every group. */
TALWEG_API talweg_status talweg_free_role(talweg_optimizer *opt, const char *group,
                                          const char *role);
/* The opposite: the group has this state although its option is off. It starts afresh if the group
 * lacked it. A NULL `group` is every group whose rule knows the role. */
TALWEG_API talweg_status talweg_keep_role(talweg_optimizer *opt, const char *group,
                                          const char *role);

/* Takes tensors out of their optimizer, allocated or not, and frees their memory. Their handles and
 * views end, and their names can be used again. The other tensors keep their order and their views.
 * Fails with TALWEG_INVALID during a loan, a swap, an ascent or a step, as talweg_reformat does. */
TALWEG_API talweg_status talweg_remove_tensors(talweg_tensor *const *tensors, size_t count);
/* Refuses "default", and a group that has tensors. Later groups move up, so remove many from the
 * last to the first. */
TALWEG_API talweg_status talweg_remove_group(talweg_optimizer *opt, const char *name);
/* Sets the tensor's state and step count back to what talweg_allocate made them, in place. Its
 * parameters stay, with their master, and need not be bound. Prodigy's estimate stays while any
 * tensor has a count. If the driver fails, call it again. */
TALWEG_API talweg_status talweg_reset_tensor(talweg_tensor *tensor);
/* Gives one tensor other dtypes than its group's: "param_dtype=bf16 grad_dtype=f32", or either. Its
 * state stays where it is, bit for bit. Of a role whose dtype changes, values in Talweg's buffers
 * are converted, views end, and a buffer of the caller's must be bound again. */
TALWEG_API talweg_status talweg_reformat(talweg_tensor *tensor, const char *dtypes);

#define TALWEG_NEW_ROW (-1)
/* The parameters of an old row, with fresh state. */
#define TALWEG_FRESH_CLONE(row) (-2 - (row))

/* Prunes, clones and appends the rows of tensors that have equally many: row i becomes old row
 * rows[i], with its state. TALWEG_NEW_ROW starts a row afresh, with the next row of
 * new_values[tensor] as its parameters, or zeros where that or `new_values` is NULL. Views of these
 * tensors end, and their bound roles must be bound again. It holds one role twice at most. */
TALWEG_API talweg_status talweg_select_rows(talweg_tensor *const *tensors, size_t tensor_count,
                                            const int32_t *rows, size_t row_count,
                                            const float *const *new_values);

/* Values. These calls wait for the device, and convert to and from the role's storage format. */

TALWEG_API talweg_status talweg_write(talweg_tensor *tensor, const char *role, const float *values,
                                      size_t count);
TALWEG_API talweg_status talweg_read(talweg_tensor *tensor, const char *role, float *values,
                                     size_t count);
/* The number of steps that have updated this tensor. */
TALWEG_API talweg_status talweg_get_steps(uint64_t *out, talweg_tensor *tensor);
TALWEG_API talweg_status talweg_set_steps(talweg_tensor *tensor, uint64_t steps);
/* Those of them that came before its average last started again. talweg_set_steps makes it 0. */
TALWEG_API talweg_status talweg_get_average_start(uint64_t *out, talweg_tensor *tensor);
TALWEG_API talweg_status talweg_set_average_start(talweg_tensor *tensor, uint64_t steps);
/* The steps since then in which it rested while its average went on. Likewise made 0. */
TALWEG_API talweg_status talweg_get_idle_steps(uint64_t *out, talweg_tensor *tensor);
TALWEG_API talweg_status talweg_set_idle_steps(talweg_tensor *tensor, uint64_t steps);
/* Resumes adaptive_clip from what talweg_get_progress gave. With 0 `steps` it starts again.
 * Otherwise fails with TALWEG_INVALID unless `average` is finite and above 0. */
TALWEG_API talweg_status talweg_set_clip_average(talweg_tensor *tensor, double average,
                                                 uint64_t steps);

typedef struct {
    uint64_t steps, average_start, idle_steps; /* as the functions above give them */
    float scalars[TALWEG_MAX_SLOTS];           /* by the index of the rule's slot */
    float clip_average;                        /* of the gradient's norm, under adaptive_clip */
    uint32_t clip_steps;                       /* the norms in it, while it warms up */
} talweg_progress;

/* The counts and scalars of all tensors at once, in the order of talweg_tensor_at.
 * Fails with TALWEG_INVALID unless `count` is the number of allocated tensors. */
TALWEG_API talweg_status talweg_get_progress(talweg_progress *out, talweg_optimizer *opt,
                                             size_t count);

/* Options. A NULL `group` is every group when setting, and "default" when getting. A boolean is 0
 * or 1, a choice is its index, and the words that some numbers take, such as "off", are -1, -2.
 * A limit such as clip_norm is off at INFINITY. A ratio such as split=4:1:1 is -4001001. */

TALWEG_API talweg_status talweg_set(talweg_optimizer *opt, const char *group, const char *key,
                                    double value);
TALWEG_API talweg_status talweg_get(double *out, talweg_optimizer *opt, const char *group,
                                    const char *key);
/* Sets several options at once, from text: "schedule=cosine total_steps=1000". The value
 * "default" unsets an option, which goes back to the rule's default: "schedule=default". */
TALWEG_API talweg_status talweg_configure(talweg_optimizer *opt, const char *group,
                                          const char *options);
/* A spec that recreates the group. It is valid until the next call of this function on `opt`. */
TALWEG_API talweg_status talweg_get_spec(const char **out, talweg_optimizer *opt,
                                         const char *group);

/* Stepping */

/* Enqueues a step. It waits only for a device that has fallen 400 steps behind. In a run that has
 * not called talweg_wait for 800 steps, it takes the step and returns what that would report. */
TALWEG_API talweg_status talweg_step(talweg_optimizer *opt);
/* Waits for the steps so far, and reports each of these once:
 *   TALWEG_NONFINITE  elements were held back, or clip_norm had to skip a step
 *   TALWEG_STALLED    100 steps in a row were skipped, or came after a schedule had reached 0
 *   TALWEG_INVALID    a sparse row index was out of range */
TALWEG_API talweg_status talweg_wait(talweg_optimizer *opt);
TALWEG_API talweg_status talweg_zero_grad(talweg_optimizer *opt);
/* For a caller with a loss scaler of its own: later steps divide the gradients by `scale`, from
 * 2^-60 to 2^60, in fp32. Unlike the option loss_scale, it costs no pass and is not saved. */
TALWEG_API talweg_status talweg_set_grad_scale(talweg_optimizer *opt, double scale);

/* The same step, a tensor at a time, as a backward pass makes their gradients. Once a tensor's
 * update is enqueued, later commands may reuse its gradient's buffer. A tensor that is not given
 * sits out. Options that need all gradients first, such as clip_norm, are refused at the beginning.
 * The end returns what talweg_step would. */
TALWEG_API talweg_status talweg_step_begin(talweg_optimizer *opt);
TALWEG_API talweg_status talweg_step_tensor(talweg_tensor *tensor);
TALWEG_API talweg_status talweg_step_end(talweg_optimizer *opt);
/* For a step whose gradients come from several backward passes. A pause counts as the end, and any
 * call may follow it. But those that were not given have not sat out yet: talweg_step_resume opens
 * the same step again, for more tensors or for its end. It fails with TALWEG_INVALID unless the
 * last step was paused. Prodigy's tensors must all come before the first pause. */
TALWEG_API talweg_status talweg_step_pause(talweg_optimizer *opt);
TALWEG_API talweg_status talweg_step_resume(talweg_optimizer *opt);
/* The name of an option that is on and needs all gradients before the first update, or NULL. */
TALWEG_API const char *talweg_needs_all_gradients(const talweg_optimizer *opt);
/* Whether a row whose gradient is 0 keeps its weights and state under the group's rule and present
 * options, so that sparse=true would give the results of a dense step. NULL is "default". */
TALWEG_API talweg_status talweg_can_skip_rows(bool *out, const talweg_optimizer *opt,
                                              const char *group);

/* A frozen tensor keeps its parameters, state and count, and stays out of the gradient norm. Its
 * average goes on toward the parameters. One that is frozen before talweg_allocate has no state
 * until it is thawed. */
TALWEG_API talweg_status talweg_freeze(talweg_tensor *tensor, bool frozen);
TALWEG_API bool talweg_is_frozen(const talweg_tensor *tensor);
/* Freezes the tensor for the next step only. */
TALWEG_API talweg_status talweg_sit_out(talweg_tensor *tensor);
/* Takes that back, as when the step was refused. */
TALWEG_API talweg_status talweg_cancel_sit_out(talweg_tensor *tensor);

/* Puts the role "average" in the parameters' place, and the parameters back, bit for bit. An
 * element that the caller has changed in between keeps its new value, and its average starts from
 * that. Rounding it to 16 bits is no change. Meanwhile talweg_read gives the parameters that will
 * come back as the role "stash". */
TALWEG_API talweg_status talweg_swap_in_average(talweg_optimizer *opt);
TALWEG_API talweg_status talweg_swap_out_average(talweg_optimizer *opt);
TALWEG_API bool talweg_is_swapped(const talweg_optimizer *opt);

/* Sharpness-aware minimisation: moves the parameters `radius` along the gradient. Compute the
 * gradient again; the next step puts the parameters back, bit for bit, before it updates. */
TALWEG_API talweg_status talweg_ascend(talweg_optimizer *opt, double radius);

/* Statistics */

typedef struct {
    uint64_t step;      /* steps taken, without the skipped ones */
    uint64_t skipped;   /* steps skipped */
    uint64_t held_back; /* elements that kept their values instead of turning non-finite */
    double lr;          /* the group's scheduled rate at the last step, or for the first */
    double grad_norm;   /* of the last step, unscaled and before clipping; NaN if not measured */
    double loss_scale;  /* for the next backward pass */
    uint64_t streak;    /* finite steps since a dynamic loss scale last changed */
} talweg_stats;

/* Enqueues a snapshot and returns at once. It replaces one that was not read. */
TALWEG_API talweg_status talweg_stats_request(talweg_optimizer *opt);
/* Whether a requested snapshot has arrived, so that reading it will not wait. */
TALWEG_API bool talweg_stats_ready(talweg_optimizer *opt);
/* Hands over the requested snapshot, waiting for it but not for later work. With no request
 * pending, it takes a snapshot now. */
TALWEG_API talweg_status talweg_stats_read(talweg_stats *out, talweg_optimizer *opt,
                                           const char *group);
/* Resumes the counts and a dynamic loss scale from statistics that the caller has kept. It waits.
 */
TALWEG_API talweg_status talweg_stats_write(talweg_optimizer *opt, const talweg_stats *stats);

/* A tensor's L2 norms in the last step, under monitor=true. With a sparse gradient or a row mask,
 * they cover the rows that took part. A tensor that sat out has 0, NaN and 0. */
typedef struct {
    double grad_norm;   /* unscaled, and before any clipping; also of a step that was skipped */
    double weight_norm; /* after the step */
    double update_norm; /* of the change to the weights, decay included */
} talweg_tensor_stats;

/* Enqueues a snapshot of all tensors' norms and returns at once. It replaces one that was not read.
 * Fails with TALWEG_INVALID without monitor=true, and while a step is under way. */
TALWEG_API talweg_status talweg_tensor_stats_request(talweg_optimizer *opt);
/* Whether that snapshot has arrived, so that reading it will not wait. */
TALWEG_API bool talweg_tensor_stats_ready(talweg_optimizer *opt);
/* Hands over the requested snapshot in the order of talweg_tensor_at, waiting for it but not for
 * later work. With no request pending, it makes one now. Fails with TALWEG_INVALID unless `count`
 * is the number of tensors. */
TALWEG_API talweg_status talweg_tensor_stats_read(talweg_tensor_stats *out, talweg_optimizer *opt,
                                                  size_t count);

/* Looking inside. A function that takes an index returns NULL past the end of its list. */

TALWEG_API const char *talweg_group_at(const talweg_optimizer *opt, size_t index);
TALWEG_API talweg_tensor *talweg_tensor_at(const talweg_optimizer *opt, size_t index);
TALWEG_API talweg_status talweg_find_tensor(talweg_tensor **out, const talweg_optimizer *opt,
                                            const char *name);
TALWEG_API const char *talweg_tensor_name(const talweg_tensor *tensor);
TALWEG_API const char *talweg_tensor_group(const talweg_tensor *tensor);
TALWEG_API size_t talweg_tensor_rank(const talweg_tensor *tensor);
TALWEG_API const size_t *talweg_tensor_shape(const talweg_tensor *tensor);
TALWEG_API const char *talweg_role_at(const talweg_tensor *tensor, size_t index);
/* The number of values that talweg_read and talweg_write move for this role. */
TALWEG_API talweg_status talweg_role_size(size_t *out, const talweg_tensor *tensor,
                                          const char *role);

/* Rules. The built-in ones and a user's own are described by the same structs. */

typedef enum {
    TALWEG_NUMBER,
    TALWEG_DECAY, /* a number; kernels also get one_minus_NAME and log_NAME, from double */
    TALWEG_INTEGER,
    TALWEG_BOOLEAN,
    TALWEG_CHOICE, /* one of `words` */
} talweg_option_kind;

typedef enum {
    TALWEG_STORAGE = 1,             /* says how tensors are stored; fixed once a group has some */
    TALWEG_DIVIDES_TENSORS = 2,     /* says where a tensor's matrices are */
    TALWEG_NEEDS_ALL_GRADIENTS = 4, /* when on, no update can start before the last gradient */
    TALWEG_NEEDS_ALL_ROWS = 8,      /* when on, it cannot go with sparse=true */
    TALWEG_TAKES_RATIO = 16,        /* also takes unequal parts, such as 4:1:1 */
} talweg_option_flag;

typedef struct {
    const char *name;
    talweg_option_kind kind;
    double initial;
    const char *range; /* an interval such as "[0, 1)" or "(0, inf)"; NULL is any finite number */
    const char *help;
    const char *words; /* "a b c": a choice's 0, 1, 2, or beside a range, words for -1, -2, -3 */
    unsigned flags;    /* talweg_option_flag bits; 0 in a user's rule */
} talweg_option;

typedef enum {
    TALWEG_SIGNED,      /* a value for each element, in the group's state_dtype */
    TALWEG_NONNEGATIVE, /* the same, never below 0, so that few bits reach further */
    TALWEG_PRECISE,     /* the same, always in fp32 */
    TALWEG_WEIGHTS,     /* the same, always in fp32, and starting as the parameters */
    TALWEG_SCALAR,      /* one fp32 value for the tensor, advanced by rule_prepare */
    TALWEG_ITERATE,     /* as TALWEG_WEIGHTS, and moves along when the caller changes those */
    /* As the first two, but with 8 bits even under state_dtype=q4. */
    TALWEG_WIDE_SIGNED,
    TALWEG_WIDE_NONNEGATIVE,
    TALWEG_SLOW_SIGNED, /* as TALWEG_SIGNED, but with 16 bits even under q8 and q4 */
} talweg_slot_kind;

typedef struct {
    const char *name;
    talweg_slot_kind kind;
    const char *needs;   /* an option: the slot exists once that is not 0. NULL is always */
    const char *initial; /* an option or a number that the slot starts as. NULL is 0 */
} talweg_slot;

/* What a rule needs besides an element's own values. */
typedef enum {
    TALWEG_ELEMENTWISE,
    TALWEG_SCHEDULE_FREE, /* the role "average", which the rule steers */
    TALWEG_TENSOR_NORMS,  /* two norms over the tensor, from rule_survey */
    TALWEG_FACTORED,      /* those, and mean squares by row and by column */
    TALWEG_ORTHOGONAL,    /* its matrices, made orthogonal */
    TALWEG_POOLED,        /* two sums over all tensors, after each step */
    TALWEG_ROTATED,       /* Adam's step for its matrices, taken in a basis that they learn */
} talweg_driver;

typedef enum {
    TALWEG_SIZES_OWN_STEPS = 1, /* only the first step uses lr, so a schedule is refused */
    TALWEG_RESTS_AT_ZERO = 2, /* a gradient of 0 changes nothing but the slots that have `needs` */
    /* These follow from the driver, and only talweg_rule_flags gives them. */
    TALWEG_TAKES_SHARDS = 4,  /* a part of a tensor steps as it would within the whole */
    TALWEG_IGNORES_SHAPE = 8, /* a tensor's elements may come in any shape and order */
    TALWEG_POOLS = 16,        /* a step ends with sums over all tensors */
} talweg_rule_flag;

typedef struct {
    const char *name;
    const char *help;
    const char *source;           /* OpenCL C that defines rule_update, and maybe rule_prepare */
    const talweg_option *options; /* ends at a NULL name; may be NULL */
    const talweg_slot *slots;     /* ends at a NULL name; may be NULL */
    const char *defaults;         /* overrides initial values: "lr=0.01"; may be NULL */
    talweg_driver driver;         /* for a user's rule, elementwise or with tensor norms */
    unsigned flags;               /* talweg_rule_flag bits */
} talweg_rule;

/* Copies and compiles `rule`. Optimizers created on `device` from now on can name it. */
TALWEG_API talweg_status talweg_register_rule(talweg_device *device, const talweg_rule *rule);
/* The built-in rules, then those registered on `device`, which may be NULL. */
TALWEG_API const talweg_rule *talweg_rule_at(talweg_device *device, size_t index);
/* The rule's own flags together with those of its driver. */
TALWEG_API unsigned talweg_rule_flags(const talweg_rule *rule);
/* Every option of `rule`, its own first, with the rule's defaults. False past the last. */
TALWEG_API bool talweg_option_at(talweg_option *out, const talweg_rule *rule, size_t index);
/* Whether an option holds for the whole optimizer, as clip_norm does, and not for a group. */
TALWEG_API bool talweg_option_is_global(const char *key);
/* Whether two values or option names mean the same, as "f32" and "float32" do, or "lr" and
 * "learning_rate". Case is ignored. False if either is NULL. */
TALWEG_API bool talweg_are_synonyms(const char *a, const char *b);

#ifdef __cplusplus
}
#endif

#include <talweg/checkpoint.h>

#endif
