/* The records in a checkpoint's metadata, to and from JSON. A function that makes one returns NULL
 * if the host is out of memory. */
#ifndef TW_CHECKPOINT_RECORDS_H
#define TW_CHECKPOINT_RECORDS_H

#include <jansson.h>

#include "optimizer/optimizer.h"

/* The state of the optimizer as a whole. */
typedef struct {
    tw_ledger ledger;
    uint64_t attempts;
    bool measured;
} tw_run;

json_t *tw_run_record(const tw_run *run);
talweg_status tw_read_run_record(tw_run *out, const json_t *record);

json_t *tw_group_record(const talweg_optimizer *opt, const tw_group *group);
/* Leaves the name NULL. A record of another rule than `rule` is refused. */
talweg_status tw_read_group_record(tw_group *out, const json_t *record, const talweg_rule *rule);
talweg_status tw_check_rule(const json_t *group_record, const talweg_rule *rule);

typedef struct {
    const char *group;
    uint64_t steps, average_start, idle_steps, average_lag;
    tw_clip_history clip;
    uint32_t roles; /* scalars included */
    uint32_t initialised;
    bool frozen, frozen_at_first, frozen_at_start;
} tw_saved_tensor;

/* The roles that a record lists for a tensor. */
uint32_t tw_listed_roles(const talweg_tensor *tensor);
json_t *tw_tensor_record(const talweg_tensor *tensor, const tw_progress *progress);
talweg_status tw_read_tensor_group(const char **out, const json_t *record);
talweg_status tw_read_tensor_record(tw_saved_tensor *out, const json_t *record,
                                    const talweg_rule *rule);

#endif
