/* Finding rules, built in or registered, and reading their rows. */
#ifndef TW_RULES_RULE_H
#define TW_RULES_RULE_H

#include "drivers/driver.h"
#include "rules/options.h"

/* Ends at a NULL name. */
extern const talweg_rule tw_builtin_rules[];

/* A rule that the device owns. */
typedef struct {
    tw_registry_entry entry;
    talweg_rule rule;
    talweg_option options[TALWEG_MAX_RULE_OPTIONS + 1];
    talweg_slot slots[TALWEG_MAX_SLOTS + 1];
    bool replaced; /* by a later rule of its name; optimizers may still use it */
    char text[];   /* every string that the above point to */
} tw_registered_rule;

/* NULL if there is none. `device` may be NULL, for the built-in rules alone. */
const talweg_rule *tw_rule_named(talweg_device *device, tw_word name);
/* The same, refusing an unknown name with the list of rules. */
talweg_status tw_rule_find(const talweg_rule **out, talweg_device *device, tw_word name);

/* The non-negative slots that a step must check: those of a user's rule. */
uint32_t tw_unproven_signs(const talweg_rule *rule);

talweg_status tw_check_option_count(const talweg_rule *rule);
/* The rule's options and then the common ones, at the rule's defaults. */
talweg_status tw_rule_spec(tw_spec *out, const talweg_rule *rule);

size_t tw_slot_count(const talweg_rule *rule);

/* A role's name, or NULL for one that the rule lacks. A scalar has its slot's role, although no
 * buffer stands behind it. */
const char *tw_role_name(const talweg_rule *rule, unsigned role);
bool tw_is_scalar(const talweg_rule *rule, unsigned role);
bool tw_is_nonnegative(const talweg_rule *rule, unsigned role);
/* Whether the role reads as the weights until a step or a write gives it values of its own. */
bool tw_starts_as_weights(const talweg_rule *rule, unsigned role);
/* Whether the role follows the caller's writes to the parameters, as an offset from them. */
bool tw_moves_with_weights(const talweg_rule *rule, unsigned role);

#endif
