/* Whose options win. The caller's hold, with defaults for what it leaves out. The file adds what
 * its run changed on the way, where both were set up alike. A bare rule's name takes everything. */
#ifndef TW_CHECKPOINT_MERGE_H
#define TW_CHECKPOINT_MERGE_H

#include "checkpoint/records.h"

/* One group on its way through a load. */
typedef struct {
    const tw_group *live;
    tw_group saved; /* its rule is NULL if the file lacks the group */
    bool resumes;   /* it goes on with every option as the saved run had it */
} tw_merger;

/* `draft` comes in as a copy of the live group, and leaves with the roles that its options need.
 * `parent` is the merger of "default", which may be `group` itself. */
talweg_status tw_merge_group(tw_group *draft, tw_merger *group, const tw_merger *parent);

/* Whether the saved loss scale goes on, rather than starting as the merged options say. */
bool tw_continues_loss_scale(const tw_spec *merged, const tw_spec *saved);

/* Whether the tensor will be frozen or not as in the file. */
bool tw_takes_frozen(const talweg_tensor *tensor, const tw_saved_tensor *saved,
                     const tw_merger *group);
talweg_status tw_take_frozen(talweg_tensor *tensor, const tw_saved_tensor *saved);

#endif
