/* The processes that mpirun starts, one for each device. Without it there is one. */
#ifndef TRAIN_RANKS_H
#define TRAIN_RANKS_H

#include "common/fail.h"

/* From here on only rank 0 prints. */
bool ranks_start(void);
/* Call after a failure, before closing anything. If it is this rank's alone, the others would wait
 * for ever, so this shows the error and ends the job. */
void ranks_fail(void);
void ranks_stop(void);

size_t ranks_count(void);
size_t ranks_mine(void);

/* All ranks make these calls together. */
talweg_status ranks_open_device(talweg_device **out, const char *selector);
talweg_status ranks_join(talweg_optimizer *opt);
double ranks_sum(double mine);

#endif
