/* Rules and options that have no meaning together, refused by name. */
#ifndef TW_RULES_COMBINATIONS_H
#define TW_RULES_COMBINATIONS_H

#include "rules/group.h"

talweg_status tw_check_combinations(const talweg_rule *rule, const tw_spec *spec);
/* Refuses options that would have no effect. A load skips this, so that every saved run opens. */
talweg_status tw_check_effective(const talweg_rule *rule, const tw_spec *spec);
/* See talweg_can_skip_rows. */
bool tw_can_skip_rows(const tw_group *group);

#endif
