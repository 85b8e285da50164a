/* The memory that a stage's passes leave their results in, if its rule needs whole tensors. */
#ifndef TW_OPTIM_WORKSPACE_H
#define TW_OPTIM_WORKSPACE_H

#include "optim/stage.h"

/* With the bank's scratch. For a stage that is only planned, what they will take. */
uint64_t tw_workspace_bytes(const tw_stage *stage);
/* Allocates the bank's tables too, since the order of its tensors may matter. */
talweg_status tw_stage_allocate(tw_stage *stage);

#endif
