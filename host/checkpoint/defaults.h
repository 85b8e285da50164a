/* Format 1 leaves out an option that is at its default, so it has defaults of its own: those of
 * Talweg 0.1.0. A rule whose default changes gets a row in defaults.c. */
#ifndef TW_CHECKPOINT_DEFAULTS_H
#define TW_CHECKPOINT_DEFAULTS_H

#include <jansson.h>

#include "rules/group.h"

/* What a spec in a file means by the options that it leaves out. */
talweg_status tw_saved_defaults(tw_spec *out, const talweg_rule *rule);
talweg_status tw_parse_saved_spec(tw_spec *out, const talweg_rule *rule, const char *options);

#define TW_TODAYS_SPEC "spec_today"

/* Puts values that are refused today, in the specs of a group's record, as ones that act alike. It
 * adds TW_TODAYS_SPEC, which means to talweg_optimizer_create what "spec" means in the file. */
talweg_status tw_update_group_record(json_t *record);

#endif
