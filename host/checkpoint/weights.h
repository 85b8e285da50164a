/* Which tensors a file and an optimizer have in common. */
#ifndef TW_CHECKPOINT_WEIGHTS_H
#define TW_CHECKPOINT_WEIGHTS_H

#include "checkpoint/file.h"

/* Fills the file's lists of missing and unused names. */
talweg_status tw_compare_names(talweg_checkpoint *file, const talweg_optimizer *opt);
/* Fails with the first few of each list. */
talweg_status tw_refuse_names(const talweg_checkpoint *file, const char *remedy);
/* Of the tensors that both have. */
talweg_status tw_check_shapes(const talweg_checkpoint *file, const talweg_optimizer *opt);

#endif
