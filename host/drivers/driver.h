/* A driver is the code around a kind of rule: the state that it adds, and the passes that it needs
 * ahead of the update. */
#ifndef TW_DRIVERS_DRIVER_H
#define TW_DRIVERS_DRIVER_H

#include "device/product.h"
#include "step/settings.h"
#include "store/bank.h"

enum {
    TW_MAX_DRIVER_PASSES = 4,
    TW_WORK_BUFFERS = 5
};

/* A kernel that takes BANK_ARGUMENTS, or with `per_tensor`, one work-group for each tensor. */
typedef struct {
    const char *kernel;
    uint32_t needs; /* roles without which a bank skips it */
    bool per_tensor;
} tw_driver_pass;

/* What a driver works in, besides its bank's scratch. */
typedef struct {
    tw_buffer tile_sums;
    tw_buffer buffers[TW_WORK_BUFFERS];
    tw_multiplier multiplier;
} tw_workspace;

/* All but `source` may be left out. */
typedef struct {
    const char *source; /* the file of kernels/ that has its passes and the update */
    tw_driver_pass passes[TW_MAX_DRIVER_PASSES];
    /* Brings roles that a step leaves alone up to date, before anyone looks at them. */
    const char *refresh;

    const char *refuses[4], *reason; /* options, and what completes "since ..." */
    size_t least_rank;
    bool whole_tensors; /* the rule gets two norms over each tensor, which cannot be partitioned */
    bool preconditions; /* the rule gets an fp32 vector from the driver */

    uint32_t roles; /* that it adds to the rule's */
    /* Those of a group's roles that a tensor of this rank has. */
    uint32_t (*choose_roles)(uint32_t roles, size_t rank);

    /* The order of a bank's tensors, for qsort. */
    int (*compare)(const void *, const void *);
    size_t (*scratch_floats)(const talweg_tensor *tensor);
    void (*size_buffers)(uint64_t bytes[TW_WORK_BUFFERS], const tw_bank *bank);
    /* Enqueues matrix products between the passes and the update. `groups` are all groups'. */
    talweg_status (*multiply)(const tw_workspace *work, const tw_bank *bank,
                              const talweg_rule *rule, const tw_settings *groups);
} tw_driver;

extern const tw_driver tw_factored_driver, tw_matrix_driver;

const tw_driver *tw_driver_of(const talweg_rule *rule);

/* The two passes that find a rule's norms. */
#define TW_NORM_PASSES                                                                             \
    {"tw_sum_tensor_squares"},                                                                     \
    {                                                                                              \
        "tw_reduce_tensor_norms", .per_tensor = true                                               \
    }

#endif
