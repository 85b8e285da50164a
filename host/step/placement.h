/* From a list of tensors to updaters on the device, and what that costs. */
#ifndef TW_STEP_PLACEMENT_H
#define TW_STEP_PLACEMENT_H

#include "rules/group.h"
#include "step/step.h"

/* What placing tensors needs of their optimizer. */
typedef struct {
    tw_step *step;
    const tw_group *groups;
    talweg_tensor *const *tensors; /* the allocated ones, by id */
    size_t tensor_count;
} tw_model;

/* The roles and formats that the tensor has as a member of this group. */
tw_layout tw_layout_in(const tw_group *group, const talweg_tensor *tensor);
/* Refuses a group that would find other matrices in the tensor than its state was laid out for. */
talweg_status tw_check_matrices_kept(const talweg_tensor *tensor, const tw_group *group);
/* ROLE_COUNT if the rule has no such role. */
unsigned tw_role_named(const talweg_rule *rule, const char *name);

/* The link that ends a list. */
tw_updater **tw_end_of(tw_updater **updaters);
/* With those that there is room for. */
size_t tw_count_tiles(const tw_updater *updaters);
/* `name` is as for talweg_memory. This leaves out the optimizer's scratch. Here and below, updaters
 * need only be planned. */
uint64_t tw_count_bytes(tw_updater *updaters, const char *name);

/* The scratch that serves both lists, and what `more` adds to that of the step's updaters. */
uint64_t tw_scratch_bytes(const tw_updater *updaters, const tw_updater *more);
uint64_t tw_scratch_growth(const tw_step *step, const tw_updater *more);
/* Sizes the scratch for the step's updaters and `more`, and waits for the device. A failure loses
 * only the buffers that were too large. */
talweg_status tw_fit_scratch(tw_step *step, const tw_updater *more);

/* Plans updaters for `count` tensors, without touching the device. The caller destroys them. */
talweg_status tw_plan_updaters(tw_updater **out, tw_model model, talweg_tensor *const *tensors,
                               size_t count);
/* The same for the tensors after the allocated ones, up to the id `end`, but those that fit go into
 * the spare room of the step's banks. Unless they get allocated, tw_drop_newcomers must follow. */
talweg_status tw_plan_newcomers(tw_updater **out, tw_model model, size_t end);
void tw_drop_newcomers(tw_model model, tw_updater *planned);
/* Refuses `bytes` more than the device has left, and says how a model can take less. */
talweg_status tw_check_model_fits(const talweg_device *device, uint64_t bytes);
/* Allocates planned updaters and newcomers, and gives their roles their initial values. */
talweg_status tw_build_updaters(tw_model model, tw_updater *updaters);
/* Gives an updater the buffers and kernels that its tensors' roles and the options call for. */
talweg_status tw_prepare_updater(tw_step *step, tw_updater *updater);

/* Gives `roles` of an allocated tensor their initial values, where those are not 0. */
talweg_status tw_initialise_roles(const talweg_tensor *tensor, const tw_group *group,
                                  uint32_t roles);
void tw_initialise_scalars(tw_progress *progress, const tw_group *group);

#endif
