/* A group: a rule and the values of its options. */
#ifndef TW_RULES_GROUP_H
#define TW_RULES_GROUP_H

#include "rules/rule.h"
#include "step/settings.h"
#include "store/tensor.h"

/* The moments at which a run's setup is noted. A load compares setups, to tell what the caller has
 * changed on purpose from what the saved run changed on its way. */
enum {
    SETUP_ALLOCATED, /* the first talweg_allocate */
    SETUP_STARTED,   /* the first step */
    SETUP_COUNT
};

/* Roles that options switch on during a run. They stay when the option goes back to 0. */
#define LASTING_ROLES                                                                              \
    (ROLE_BIT(ROLE_ITERATE) | ROLE_BIT(ROLE_AVERAGE) | (ROLE_BIT(SLOT_COUNT) - 1) << ROLE_SLOT)

/* Plain data: copy it to try a change. */
typedef struct {
    char *name;
    const talweg_rule *rule;
    tw_spec spec;
    tw_spec setup[SETUP_COUNT];
    double defaults[TW_MAX_OPTIONS]; /* those of the release that began its run */
    uint32_t roles;                  /* every role that its options have ever asked for */
    uint32_t kept;                   /* those of them that stay even while it has no tensors */
    bool has_tensors;
    bool end_reported; /* of its schedule, at a rate of 0 */
} tw_group;

/* Turns the defaults of `rule` into what a group's options start as. `parent` is the group
 * "default", or NULL for that group. */
void tw_inherit(tw_spec *spec, const talweg_rule *rule, const tw_group *parent);
/* Leaves the name NULL. */
talweg_status tw_group_init(tw_group *out, const talweg_rule *rule, const tw_group *parent,
                            const char *options);
tw_spec tw_defaults_of(const tw_group *group);
/* A spec that stands alone, and that overrides what `parent` would hand down to a new group. */
void tw_print_spec(tw_text *out, const tw_group *group, const tw_group *parent);

/* Checks a group whose spec was just changed from `before`, and works out its roles. */
talweg_status tw_group_validate(tw_group *group, const tw_spec *before);
/* Every group holds a copy of the options of the whole optimizer. */
void tw_copy_globals(tw_spec *spec, const tw_spec *from);
/* Refuses a change to an option of the whole optimizer. */
talweg_status tw_check_globals_kept(const tw_spec *spec, const tw_spec *before);

/* For a mean that is turned on after `steps`: it cannot hold the iterates that are gone. */
talweg_status tw_postpone_mean(tw_spec *spec, uint64_t steps);

/* The FEATURE_ bits that the options ask for. */
uint8_t tw_features_of(const tw_spec *spec);
/* `layout` with the roles and formats that a tensor of this rank has in the group. The formats of
 * its parameters and gradient are the tensor's own, and stay. */
tw_layout tw_assign_roles(const tw_group *group, size_t rank, tw_layout layout);
/* Whether the tensor, with the layout that it has in the group, suits the group's rule. */
talweg_status tw_check_shape(const tw_group *group, const talweg_tensor *tensor);
/* What a role starts as. */
float tw_initial_value(const tw_group *group, unsigned role);

double tw_lookahead(const tw_spec *spec);

/* The kernels' copy of the options. */
tw_settings tw_settings_of(const tw_group *group);
tw_policy tw_policy_of(const tw_spec *spec);

#endif
