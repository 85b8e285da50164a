/* Dividing a chunk's work among launches. */
#ifndef TW_FIT_LAUNCHES_H
#define TW_FIT_LAUNCHES_H

#include "fit/plan.h"

/* Fits that are on the device together. The kernel's arguments say what the buffers hold. */
typedef struct {
    size_t fits;
    tw_fit_job job;
    cl_mem inputs[FIT_INPUTS], outputs[TW_FIT_OUTPUTS], state, stage, paused;
} tw_fit_chunk;

/* The work-items of a launch of this many fits. */
size_t tw_fit_work_items(const tw_fit_plan *plan, size_t fits);

/* Refuses fits that are too long for any launch on a GPU. */
talweg_status tw_fit_check_work(const tw_fit_plan *plan);

/* Runs the chunk's fits to their ends, and reads their outcomes. */
talweg_status tw_fit_launch_all(const tw_fit_plan *plan, const tw_fit_chunk *chunk,
                                uint8_t *outcomes);

#endif
