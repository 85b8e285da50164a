/* Whose options win. A resumed run continues with the file's, except where the caller has set this
 * optimizer up differently from the saved one, which can only be on purpose. */
#ifndef TW_CHECKPOINT_MERGE_H
#define TW_CHECKPOINT_MERGE_H

#include "checkpoint/records.h"

/* `draft` comes in as a copy of the live group, and leaves with the roles that its options need.
 * `saved` is NULL for a group that the file lacks. */
talweg_status tw_merge_group(tw_group *draft, const tw_group *saved);

/* Whether the saved loss scale goes on, rather than starting as the merged options say. */
bool tw_continues_loss_scale(const tw_spec *merged, const tw_spec *saved);

talweg_status tw_merge_frozen(talweg_tensor *tensor, const tw_saved_tensor *saved);

#endif
