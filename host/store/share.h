/* A role as a whole, and the share of it that a process holds. Here `first` counts from the start
 * of the whole role, and is a multiple of TW_MAX_BLOCK. */
#ifndef TW_STORE_SHARE_H
#define TW_STORE_SHARE_H

#include "store/tensor.h"

typedef struct {
    size_t begin, count;
} tw_span;

/* An empty overlap begins where `a` does. */
tw_span tw_overlap(tw_span a, tw_span b);

/* Gives each of `size` ranks an equal stretch of the tensor. The last ones may get less. */
void tw_cut_evenly(talweg_tensor *tensor, int size, int rank);
/* Gives the whole tensor to the rank `holder`. */
void tw_hand_whole(talweg_tensor *tensor, int holder, int rank);

size_t tw_whole_size(const talweg_tensor *tensor, unsigned role);
tw_span tw_own_share(const talweg_tensor *tensor, unsigned role);
/* Of a sharded tensor's state. */
tw_span tw_share_of(const talweg_tensor *tensor, unsigned role, int rank);

/* As tw_write_codes and tw_write_values, keeping what falls in this process's share. The master
 * writes all of its parameters. */
talweg_status tw_keep_codes(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                            const void *codes, const void *side);
talweg_status tw_keep_values(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                             const float *values);

#endif
