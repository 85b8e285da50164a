/* Between a file, which holds whole tensors, and the ranks, which hold shares. Rank 0 writes the
 * file, and asks the others for what it lacks. Every rank reads it for itself. */
#ifndef TW_CHECKPOINT_TRANSFER_H
#define TW_CHECKPOINT_TRANSFER_H

#include "checkpoint/file.h"
#include "optim/sharded.h"

/* Refuses unless the host can get at every tensor's parameters. `action` completes "cannot". */
talweg_status tw_check_reachable(const talweg_optimizer *opt, const char *action);
/* Refuses the zeros of an allocation, whose real weights may be in host memory not yet lent. */
talweg_status tw_check_has_weights(const talweg_optimizer *opt, const char *action);

/* For rank 0. `first` counts from the start of the whole role, and is a multiple of TW_CHUNK.
 * `count` is at most that. */
talweg_status tw_fetch_codes(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                             void *codes, void *side);
talweg_status tw_end_fetching(const talweg_optimizer *opt);
/* For the other ranks meanwhile. The buffers have room for a chunk. */
talweg_status tw_serve_codes(const talweg_optimizer *opt, void *codes, void *side);

/* Collective. */
talweg_status tw_check_same_file(const talweg_optimizer *opt, const talweg_checkpoint *file);

/* As tw_about_file, unless the failure is another rank's, whose message names the file already. */
talweg_status tw_about_shared_file(const talweg_optimizer *opt, const char *path,
                                   talweg_status status);

#endif
