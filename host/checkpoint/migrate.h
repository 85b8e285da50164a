/* Reading older formats. A file's records are brought up to date once, when it is opened. */
#ifndef TW_CHECKPOINT_MIGRATE_H
#define TW_CHECKPOINT_MIGRATE_H

#include <jansson.h>

#include <talweg/talweg.h>

/* From format 1 to 2. It leaves a damaged record for its reader to refuse. */
talweg_status tw_migrate_group_record(json_t *record);

#endif
