/* Newton-Schulz iterations on the matrices in a stage's scratch, batched by shape. */
#ifndef TW_OPTIM_ORTHOGONAL_H
#define TW_OPTIM_ORTHOGONAL_H

#include "optim/stage.h"

/* A batch is one matrix, or as many as stay within both of these. */
enum {
    BATCH_ELEMENTS = 1 << 25,
    BATCH_GRAM_ELEMENTS = 1 << 23
};

/* Puts the tensors that can share a batch side by side, before their bank is allocated. */
void tw_sort_by_shape(tw_bank *bank);

talweg_status tw_orthogonalise(const tw_stage *stage, const tw_group *groups);

#endif
