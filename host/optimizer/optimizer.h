/* The optimizer, and what the files that make it up need of each other. */
#ifndef TW_OPTIMIZER_OPTIMIZER_H
#define TW_OPTIMIZER_OPTIMIZER_H

#include "optimizer/hooks.h"
#include "step/move.h"
#include "step/slabs.h"

/* What stands in the parameters' place. */
typedef enum {
    IN_PLACE,
    SWAPPED,
    ASCENDED
} tw_swap;

typedef struct {
    double lr;
    tw_schedule schedule;
} tw_rate;

typedef struct {
    cl_event arrival; /* NULL unless one was requested */
    tw_ledger *ledger;
    uint64_t attempts;
    bool measured;
    tw_rate *rates; /* of each group, which may be set again before the snapshot is read */
    size_t rate_count;
} tw_snapshot;

/* A copy of every bank's progress, for the norms in it. */
typedef struct {
    cl_event arrival; /* NULL unless one was requested */
    tw_pinned rows;
    size_t capacity;
    uint32_t stamp; /* of the last step before the request */
} tw_tensor_snapshot;

/* What has been reported of a run's trouble, and the look at the ledger that is under way. */
typedef struct {
    uint64_t held;
    uint32_t stalls, unexpected_skips;
    unsigned steps;   /* since the last look */
    cl_event arrival; /* of `ledger`; NULL unless it was requested */
    tw_ledger *ledger;
    uint64_t attempts;
    bool is_latest; /* no step has ended since that request */
} tw_watch;

struct talweg_optimizer {
    talweg_device *device;
    tw_group *groups; /* the first is "default" */
    size_t group_count;
    talweg_tensor **tensors;
    size_t tensor_count, allocated_count;
    uint32_t tensors_added, open_loans;
    struct json_t *group_ids, *tensor_ids; /* by name */

    tw_step step;
    uint64_t open_step;   /* a serial from talweg_step_begin to talweg_step_end, and otherwise 0 */
    uint64_t paused_step; /* the same from talweg_step_pause until another step has ended */
    bool resumed;         /* the open step was paused before */
    double grad_scale;
    tw_swap swap;
    tw_snapshot snapshot;
    tw_watch watch;
    tw_pinned ledgers; /* where those two receive their copies */
    tw_tensor_snapshot tensor_snapshot;
    char *spec_text;
    /* What the next step has to catch up with. */
    bool bindings_unchecked, overlap_unchecked, someone_sits_out, someone_thawed;
    tw_move *move; /* NULL unless the driver has interrupted one */
    uint64_t loan_count;
    talweg_loan *spare_loan; /* the memory of the last one, for the next */

    const tw_hooks *hooks; /* NULL unless it has joined other processes */
    bool follows;          /* one of those leads: its values count, and it writes the files */
    uint64_t samples;      /* behind this process's gradients */
    struct {
        talweg_sum_joiner *call; /* NULL unless the caller has sharded the model itself */
        void *user;
    } joiner;
    struct {
        talweg_tensor_joiner *call; /* likewise */
        void *user;
    } tensor_joiner;
};

static inline const tw_spec *tw_globals(const talweg_optimizer *opt)
{
    return &opt->groups[0].spec;
}

static inline const tw_group *tw_group_of(const talweg_tensor *tensor)
{
    return &tensor->owner->groups[tensor->group];
}

static inline tw_model tw_model_of(talweg_optimizer *opt)
{
    return (tw_model){&opt->step, opt->groups, opt->tensors, opt->allocated_count};
}

static inline uint64_t tw_held_count(const tw_ledger *ledger)
{
    return (uint64_t)ledger->held_high << 32 | ledger->held_low;
}

/* Whether steps can go on from it. An average of 0 would clip every gradient to 0, for ever. */
static inline bool tw_is_clip_history(tw_clip_history history)
{
    return history.count == 0 || (isnormal(history.average) && history.average > 0);
}

static inline const char *tw_name_of_role(const talweg_tensor *tensor, unsigned role)
{
    return tw_role_name(tw_group_of(tensor)->rule, role);
}

/* Whether its scalars are the ledger's, which it shares with all tensors of its rule. */
static inline bool tw_pools_scalars(const talweg_tensor *tensor)
{
    return tw_driver_of(tw_group_of(tensor)->rule)->conclusion && !tensor->layout.stateless;
}

static inline bool tw_has_params(const talweg_tensor *tensor)
{
    return tensor->bank && !(tw_missing_roles(tensor) & ROLE_BIT(ROLE_PARAM));
}

/* `action` completes "cannot ...". */
static inline talweg_status tw_check_between_steps(const talweg_optimizer *opt, const char *action)
{
    if (!opt->open_step)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "cannot %s while a step is under way; call talweg_step_end first", action);
}

static inline talweg_status tw_begin(talweg_optimizer *opt, tw_call call, uint64_t subject,
                                     talweg_status checked)
{
    if (checked == TALWEG_OK)
        checked = tw_check_between_steps(opt, "touch the optimizer's state");
    return opt->hooks ? opt->hooks->begin(opt, call, subject, checked) : checked;
}

static inline talweg_status tw_end(talweg_optimizer *opt, talweg_status status)
{
    return opt->hooks ? opt->hooks->end(opt, status) : status;
}

/* steps.c */

/* talweg_step_tensor for each that has a gradient. Neighbours in a bank share their launches. */
talweg_status tw_step_those_given(const talweg_host_tensor *given, size_t count);

/* ready.c */

/* Takes the move over. If it fails, nothing has changed. If the driver fails it too late for that,
 * it succeeds, and tw_finish_move has the rest to do. */
talweg_status tw_make_move(talweg_optimizer *opt, tw_move *move);
talweg_status tw_finish_move(talweg_optimizer *opt);
/* Gives the tensors that have no state and that are `wanted` theirs. */
typedef bool tw_wanted(const talweg_tensor *tensor, const void *context);
talweg_status tw_give_state(talweg_optimizer *opt, tw_wanted *wanted, const void *context);
/* Finishes a move, and gives thawed tensors their state. Free unless something has changed. */
talweg_status tw_settle(talweg_optimizer *opt);
/* It settles the optimizer too. */
talweg_status tw_check_allocated(const talweg_tensor *tensor);
talweg_status tw_check_present(const talweg_tensor *tensor, uint32_t roles);
talweg_status tw_check_grad_writable(const talweg_tensor *tensor);
/* `action` completes "cannot ...". */
talweg_status tw_check_in_place(const talweg_optimizer *opt, const char *action);
/* The same, and refuses during a loan too. */
talweg_status tw_check_rearrangeable(const talweg_optimizer *opt, const char *action);
/* Whether a step can use the buffers that are bound. Free unless something has changed. */
talweg_status tw_check_bindings(talweg_optimizer *opt);
/* Refuses if the optimizer cannot launch, and enqueues the tables that have changed. */
talweg_status tw_catch_up(talweg_optimizer *opt);
/* Hands the options of some groups to the step. */
void tw_publish_groups(talweg_optimizer *opt, tw_span groups);
void tw_set_resting(talweg_tensor *tensor, unsigned reason, bool rests);

/* overlap.c */

/* The bytes that a role takes, on the device or on the host. */
typedef struct {
    tw_extent extent;
    const talweg_tensor *tensor;
    unsigned role;
    uint32_t index;   /* for the caller */
    bool *needs_copy; /* NULL unless the role is only read, and a copy would serve */
} tw_claim;

/* Refuses roles on the same bytes, where work-groups would race. It sorts the claims. */
talweg_status tw_check_claims(tw_claim *claims, size_t count);
/* The same for all tensors on the device, which are allocated. Free unless something has changed.
 */
talweg_status tw_check_disjoint(talweg_optimizer *opt);
/* The same for one gradient, when the others are not in use and may share its bytes. */
talweg_status tw_check_lone_gradient(const talweg_tensor *tensor);

/* lists.c. A NULL name is "default". */

talweg_status tw_append_group(talweg_optimizer *opt, tw_group group, const char *name);
talweg_status tw_find_group(size_t *out, const talweg_optimizer *opt, const char *name);

/* allocate.c */

/* On success the updaters are the optimizer's. */
talweg_status tw_attach_updaters(talweg_optimizer *opt, tw_updater *updaters);

/* configure.c */

/* Takes `groups` as the new groups, all or nothing. They are valid, and as many as there are. */
talweg_status tw_adopt_groups(talweg_optimizer *opt, tw_group *groups);
talweg_status tw_reset_loss_scale(talweg_optimizer *opt);

/* progress.c */

/* With the scalars that the tensor's steps use, wherever those are kept. */
talweg_status tw_get_progress(tw_progress *out, const talweg_tensor *tensor);
talweg_status tw_write_scalar(const talweg_tensor *tensor, unsigned role, float value);
/* Where a role's values are: in the role itself, or in the weights that it still reads as. */
unsigned tw_source_role(const talweg_tensor *tensor, unsigned role, const tw_progress *progress);
/* For when the parameters have changed. These copies of the weights start again from them. */
talweg_status tw_restart_copies(const talweg_tensor *tensor, uint32_t roles);
/* Brings the copies that a step leaves alone up to date: of one tensor, or with NULL of all. */
talweg_status tw_refresh_copies(talweg_optimizer *opt, const talweg_tensor *tensor);

/* health.c */

/* Enqueues a copy of the ledger, for the next report. */
talweg_status tw_request_ledger(talweg_optimizer *opt);
/* Call after each step. Its status is a report, as talweg_wait's is. */
talweg_status tw_watch_step(talweg_optimizer *opt);
/* Replaces the ledger and the count of steps, with nothing left to report. */
talweg_status tw_resume_run(talweg_optimizer *opt, const tw_ledger *ledger, uint64_t attempts);

/* swap.c */

/* Refuses unless the parameters that can be reached are those that were stashed. */
talweg_status tw_check_way_back(const talweg_optimizer *opt);
/* Puts this process's spans of the parameters back, if they are stashed. */
talweg_status tw_put_back(talweg_optimizer *opt);
/* The same as a call of its own, unless `checked` is a failure. */
talweg_status tw_swap_out(talweg_optimizer *opt, talweg_status checked);
void tw_end_swap(talweg_optimizer *opt);

/* binding.c */

talweg_status tw_check_entries(const talweg_tensor *tensor, size_t count);

/* access.c */

/* Refuses an unknown role with the list of the tensor's. Without look-ahead, "iterate" is "param".
 */
talweg_status tw_find_role(unsigned *out, const talweg_tensor *tensor, const char *name);
/* Gives a tensor that has no state its state, if the role is a part of that. */
talweg_status tw_provide_role(const talweg_tensor *tensor, unsigned role);
talweg_status tw_check_count(const talweg_tensor *tensor, unsigned role, size_t count);
talweg_status tw_check_storable(const talweg_tensor *tensor, unsigned role, const float *values,
                                size_t count);

#endif
