/* From a group's options to its schedule. */
#ifndef TW_RULES_SCHEDULE_H
#define TW_RULES_SCHEDULE_H

#include "rules/options.h"
#include "step/settings.h"

/* Refuses a schedule that lacks an option, or was just given one that it would ignore. Options
 * that it ignores and that were there `before` are dropped. */
talweg_status tw_schedule_validate(tw_spec *spec, const tw_spec *before);

tw_schedule tw_schedule_of(const tw_spec *spec);

#endif
