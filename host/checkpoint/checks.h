/* What must hold before weights move between an optimizer and a file. */
#ifndef TW_CHECKPOINT_CHECKS_H
#define TW_CHECKPOINT_CHECKS_H

#include "checkpoint/file.h"
#include "optimizer/optimizer.h"

/* Refuses unless the host can get at every tensor's parameters. `action` completes "cannot". */
talweg_status tw_check_reachable(const talweg_optimizer *opt, const char *action);
/* Refuses the zeros of an allocation, whose real weights may be in host memory not yet lent. */
talweg_status tw_check_has_weights(const talweg_optimizer *opt, const char *action);

/* Each process that shares the optimizer reads the file for itself. */
talweg_status tw_check_same_file(talweg_optimizer *opt, const talweg_checkpoint *file);

/* As tw_about_file, unless the failure is another process's, whose message names the file already.
 */
talweg_status tw_about_shared_file(const talweg_optimizer *opt, const char *path,
                                   talweg_status status);

#endif
