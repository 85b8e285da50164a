/* What a load changes of the caller's settings, as lines of text. */
#ifndef TW_CHECKPOINT_CHANGES_H
#define TW_CHECKPOINT_CHANGES_H

#include "checkpoint/file.h"
#include "optimizer/optimizer.h"

/* `drafts` are the optimizer's groups to come. */
talweg_status tw_list_option_changes(tw_names *lines, const talweg_optimizer *opt,
                                     const tw_group *drafts);
talweg_status tw_list_freezing(tw_names *lines, const talweg_tensor *tensor, bool frozen);

#endif
