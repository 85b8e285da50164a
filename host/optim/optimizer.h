/* The optimizer, and what the files that make it up need of each other. */
#ifndef TW_OPTIM_OPTIMIZER_H
#define TW_OPTIM_OPTIMIZER_H

#include "optim/group.h"
#include "optim/stage.h"

/* What stands in the parameters' place. */
typedef enum {
    IN_PLACE,
    SWAPPED,
    ASCENDED
} tw_displacement;

typedef struct {
    double lr;
    tw_schedule schedule;
} tw_rate;

typedef struct {
    cl_event arrival; /* NULL unless one was requested */
    tw_ledger ledger;
    uint64_t attempts;
    bool measured;
    tw_rate *rates; /* of each group, which may be set again before the snapshot is read */
    size_t rate_count;
} tw_snapshot;

/* What has been reported of a run's trouble, and the look at the ledger that is under way. */
typedef struct {
    uint32_t stalls, unexpected_skips;
    unsigned steps;   /* since the last look */
    cl_event arrival; /* of `ledger`; NULL unless it was requested */
    tw_ledger ledger;
    uint64_t attempts;
} tw_watch;

struct talweg_optimizer {
    talweg_device *device;
    tw_profile profile;

    tw_group *groups; /* the first is "default" */
    size_t group_count;
    talweg_tensor **tensors;
    size_t tensor_count, allocated_count;
    struct json_t *group_ids, *tensor_ids; /* by name */
    tw_stage *stages;

    tw_buffer settings; /* for the groups that there were at the last allocation */
    tw_buffer ledger;
    tw_buffer partials; /* a float4 for each tile */
    size_t partial_count;
    tw_kernel decide, aim;

    uint64_t attempts;
    uint64_t held_reported;
    bool last_step_measured;
    tw_displacement displacement;
    tw_snapshot snapshot;
    tw_watch watch;
    char *spec_text;

    struct tw_shard *shard; /* NULL unless it has joined other ranks */
    uint64_t samples;       /* behind this rank's gradients */

    /* What the next step has to catch up with. */
    size_t stale_begin, stale_end; /* groups whose settings have changed */
    bool bindings_unchecked, overlap_unchecked, someone_sits_out;
};

static inline const tw_spec *tw_globals(const talweg_optimizer *opt)
{
    return &opt->groups[0].spec;
}

static inline const tw_group *tw_group_of(const talweg_tensor *tensor)
{
    return &tensor->owner->groups[tensor->group];
}

static inline uint64_t tw_held_count(const tw_ledger *ledger)
{
    return (uint64_t)ledger->held_high << 32 | ledger->held_low;
}

/* optimizer.c. A NULL name is "default". */
talweg_status tw_find_group(size_t *out, const talweg_optimizer *opt, const char *name);

/* allocate.c */

/* Plans stages for `count` tensors, without touching the device. The caller destroys them. */
talweg_status tw_plan_stages(tw_stage **out, talweg_optimizer *opt, talweg_tensor *const *tensors,
                             size_t count);
/* Allocates planned stages, and gives their roles their initial values. */
talweg_status tw_build_stages(talweg_optimizer *opt, tw_stage *stages);
/* On success the stages are the optimizer's. */
talweg_status tw_attach_stages(talweg_optimizer *opt, tw_stage *stages);
void tw_drop_vacant_stages(talweg_optimizer *opt);
/* Gives a stage the buffers and kernels that its tensors' roles and the options call for. */
talweg_status tw_equip_stage(talweg_optimizer *opt, tw_stage *stage);
/* Gives `roles` of an allocated tensor their initial values, where those are not 0. */
talweg_status tw_initialise_roles(const talweg_tensor *tensor, uint32_t roles);

/* configure.c */

/* Takes `groups` as the new groups, all or nothing. They are settled, and as many as there are. */
talweg_status tw_adopt_groups(talweg_optimizer *opt, tw_group *groups);
/* Has the next step upload the settings of `count` groups. */
void tw_mark_stale(talweg_optimizer *opt, size_t first, size_t count);
talweg_status tw_reset_loss_scale(talweg_optimizer *opt);

/* norm.c */

bool tw_measures_norm(const talweg_optimizer *opt);
talweg_status tw_compile_norm(talweg_optimizer *opt, tw_stage *stage);
/* Both measure the gradient and leave its factors in the ledger. */
talweg_status tw_decide_step(talweg_optimizer *opt);
talweg_status tw_aim_ascent(talweg_optimizer *opt, float radius);

/* step.c */

/* Refuses if the optimizer cannot launch, and enqueues the tables that have changed. */
talweg_status tw_catch_up(talweg_optimizer *opt);
tw_shared_arguments tw_shared_arguments_of(const talweg_optimizer *opt);
talweg_status tw_run_pass(talweg_optimizer *opt, tw_pass pass);
void tw_set_resting(talweg_tensor *tensor, bool frozen, bool sits_out);

/* health.c */

/* Call after each step. Its status is a report, as talweg_wait's is. */
talweg_status tw_watch_step(talweg_optimizer *opt);
/* Replaces the ledger and the count of steps, with nothing left to report. */
talweg_status tw_resume_run(talweg_optimizer *opt, const tw_ledger *ledger, uint64_t attempts);

/* displace.c */

/* `action` completes "cannot ...". */
talweg_status tw_check_in_place(const talweg_optimizer *opt, const char *action);
/* Refuses unless the parameters that can be reached are those that were stashed. */
talweg_status tw_check_way_back(const talweg_optimizer *opt);
void tw_end_displacement(talweg_optimizer *opt);
/* This process's shares. */
talweg_status tw_put_back(talweg_optimizer *opt);
/* The same as a round of its own, unless `checked` is a failure. */
talweg_status tw_put_back_everywhere(talweg_optimizer *opt, talweg_status checked);

/* binding.c */

/* Whether a step can use the buffers that are bound. Free unless something has changed. */
talweg_status tw_check_bindings(talweg_optimizer *opt);
/* Refuses roles on the same bytes, where work-groups would race. All tensors are allocated. */
talweg_status tw_check_disjoint(talweg_optimizer *opt);
talweg_status tw_check_grad_writable(const talweg_tensor *tensor);
talweg_status tw_check_present(const talweg_tensor *tensor, uint32_t roles);

/* sparse.c */

talweg_status tw_check_entries(const talweg_tensor *tensor, size_t count);

/* access.c */

/* Refuses an unknown role with the list of the tensor's. Without look-ahead, "iterate" is "param".
 */
talweg_status tw_find_role(unsigned *out, const talweg_tensor *tensor, const char *name);
talweg_status tw_check_allocated(const talweg_tensor *tensor);
/* Has these copies of the weights start again from the parameters. */
talweg_status tw_restart_copies(const talweg_tensor *tensor, uint32_t roles);
talweg_status tw_check_storable(const talweg_tensor *tensor, unsigned role, const float *values,
                                size_t count);
/* Where a role's values are: in the role itself, or in the weights that it still reads as. */
unsigned tw_source_role(const talweg_tensor *tensor, unsigned role, const tw_progress *progress);

#endif
