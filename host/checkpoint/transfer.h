/* The only way that a role's values pass between a checkpoint and the device. A file holds whole
 * tensors, so `first` counts from the start of the whole role, whatever share of it this process
 * has. It is a multiple of TW_CHUNK, and `count` is at most that. */
#ifndef TW_CHECKPOINT_TRANSFER_H
#define TW_CHECKPOINT_TRANSFER_H

#include "store/tensor.h"

/* Refuses unless the host can get at every tensor's true parameters. `action` completes "cannot".
 */
talweg_status tw_check_reachable(const talweg_optimizer *opt, const char *action);

/* The elements of the whole role. */
size_t tw_whole_size(const talweg_tensor *tensor, unsigned role);

talweg_status tw_gather_codes(const talweg_tensor *tensor, unsigned role, size_t first,
                              size_t count, void *codes, uint16_t *bases);

talweg_status tw_scatter_codes(const talweg_tensor *tensor, unsigned role, size_t first,
                               size_t count, const void *codes, const uint16_t *bases);

/* Writing the master writes the parameters too. */
talweg_status tw_scatter_values(const talweg_tensor *tensor, unsigned role, size_t first,
                                size_t count, const float *values);

#endif
