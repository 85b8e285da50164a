/* A driver is the code around a kind of rule: the state that it adds, and the passes that it needs
 * ahead of the update. */
#ifndef TW_DRIVERS_DRIVER_H
#define TW_DRIVERS_DRIVER_H

#include "common/rounds.h"
#include "device/product.h"
#include "step/settings.h"
#include "store/bank.h"

enum {
    TW_MAX_DRIVER_PASSES = 4,
    TW_WORK_BUFFERS = 5
};

/* The work-groups that a tensor needs in one round of a pass, or 0 once it needs no more. */
typedef size_t tw_round_size(const talweg_tensor *tensor, tw_profile profile, unsigned round);

/* A kernel that takes BANK_ARGUMENTS, with a work-group for each tile unless it goes in rounds. */
typedef struct {
    const char *kernel;
    uint32_t needs; /* roles without which a bank skips it */
    tw_round_size *rounds;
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
    size_t (*scratch_floats)(const talweg_tensor *tensor, tw_profile profile);
    void (*size_buffers)(uint64_t bytes[TW_WORK_BUFFERS], const tw_bank *bank);
    /* Enqueues matrix products between the passes and the update. `groups` are all groups'. */
    talweg_status (*multiply)(const tw_workspace *work, const tw_bank *bank,
                              const talweg_rule *rule, const tw_settings *groups);
} tw_driver;

extern const tw_driver tw_factored_driver, tw_matrix_driver;

const tw_driver *tw_driver_of(const talweg_rule *rule);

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
