/* A driver is the code around a kind of rule: the state that it adds, and the stages that it needs
 * ahead of the update. */
#ifndef TW_DRIVERS_DRIVER_H
#define TW_DRIVERS_DRIVER_H

#include "base/spec.h"
#include "common/rounds.h"
#include "device/product.h"
#include "step/settings.h"
#include "store/bank.h"

enum {
    TW_MAX_STAGES = 4,
    TW_WORK_KERNELS = 5
};

/* The buffers that drivers work in. They hold nothing from one bank's update to the next, so an
 * optimizer has one set. A pass sees the first two. */
enum {
    WORK_SCRATCH,
    WORK_TILE_SUMS,
    WORK_OWN, /* the first of the driver's own */
    TW_WORK_BUFFERS = WORK_OWN + 6
};

/* The work-groups that a tensor needs in one round of a pass, or 0 once it needs no more. */
typedef size_t tw_round_size(const talweg_tensor *tensor, tw_profile profile, unsigned round);

/* What a driver works with. */
typedef struct {
    const tw_buffer *buffers; /* the optimizer's */
    tw_kernel kernels[TW_WORK_KERNELS];
    tw_multiplier multiplier;
    bool is_compiled;
} tw_workspace;

/* The part of a bank that goes through the stages and the update at one time. */
typedef struct {
    tw_span tiles;
    tw_span elements; /* of the state. None, if no tensor in the window takes a step */
    tw_span tensors;
    tw_span alone; /* the tensors whose turn it is, in a step that goes by tensor; else empty */
} tw_window;

/* What a stage may need to know of the step that is under way. */
typedef struct {
    const tw_workspace *work;
    const tw_bank *bank;
    tw_window window;
    const talweg_rule *rule;
    const tw_settings *groups; /* the host's copy */
    cl_mem group_table, ledger;
    cl_uint measured; /* whether the ledger's verdict is this step's */
} tw_step_context;

/* A part of the work ahead of the update. It is a pass, or else a function. */
typedef struct {
    /* A kernel that takes BANK_ARGUMENTS, with a work-group for each tile unless it has rounds. */
    const char *kernel;
    uint32_t needs; /* roles without which a bank skips the stage */
    tw_round_size *rounds;
    /* Enqueues matrix products and other kernels that the driver's `compile` makes. */
    talweg_status (*enqueue)(const tw_step_context *context);
} tw_stage;

/* All but `source` may be left out. */
typedef struct {
    const char *source;             /* the file of kernels/ that has its passes and the update */
    tw_stage stages[TW_MAX_STAGES]; /* in order, for each window */
    /* Works out an average that a step leaves alone, before anyone looks at it. */
    const char *refresh;
    /* Follows the updates, which leave sums by tile, once those are pooled in the ledger. */
    const char *conclusion;

    const char *refuses[5], *reason; /* options, and what completes "since ..." */
    bool whole_tensors;              /* they cannot be partitioned */
    bool norms;                      /* the rule gets two over each tensor */
    bool preconditions;              /* the rule gets an fp32 vector from the driver */

    uint32_t roles; /* that it adds to the rule's */
    tw_shaped_state shaped;
    /* Fits the layout that a group gives to a tensor of this rank. */
    tw_layout (*adapt_layout)(tw_layout layout, const tw_spec *spec, size_t rank);
    talweg_status (*check_shape)(const talweg_tensor *tensor, const tw_spec *spec);

    /* The order of a bank's tensors, for qsort. */
    int (*compare)(const void *, const void *);
    /* Either each tensor has a part of the scratch, or the windows take turns at all of it. */
    size_t (*scratch_floats)(const talweg_tensor *tensor, tw_profile profile);
    void (*size_buffers)(uint64_t bytes[TW_WORK_BUFFERS], const tw_bank *bank);
    /* The window of `tiles` that follows `last`, which is all 0 at first. It is empty when there
     * are no more. */
    tw_window (*next_window)(const tw_bank *bank, tw_span tiles, tw_window last);
    /* Makes the kernels of the stages that are functions. */
    talweg_status (*compile)(tw_workspace *work, const tw_bank *bank);
} tw_driver;

extern const tw_driver tw_factored_driver, tw_matrix_driver, tw_rotated_driver;

const tw_driver *tw_driver_of(const talweg_rule *rule);

/* An element of a bank: its tensor's index, and the number of that tensor's elements before it. */
typedef struct {
    size_t index, done;
} tw_position;

/* Where the window of `tiles` that follows `last` begins. False if there is none. */
bool tw_find_window(tw_position *out, const tw_bank *bank, tw_span tiles, tw_window last);
/* The window from `begin` up to `end`, whose tensors follow each other in the state. */
tw_window tw_window_between(const tw_bank *bank, tw_position begin, tw_position end);

/* For a round that gives each work-item a job, or a lone one several. */
static inline size_t tw_groups_for(size_t jobs, const talweg_tensor *tensor, tw_profile profile)
{
    return tw_min(tw_divide_up(jobs, tw_max(profile.group_size, FAN_IN)),
                  tensor->bank->rows[tensor->index].tile_count);
}

/* The two passes that find a rule's norms. */
tw_round_size tw_norm_rounds;
#define TW_NORM_PASSES                                                                             \
    {"tw_sum_tensor_squares"},                                                                     \
    {                                                                                              \
        "tw_reduce_tensor_norms", .rounds = tw_norm_rounds                                         \
    }

#endif
