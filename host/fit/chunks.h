/* Taking the fits through the device, as many at a time as its memory holds. */
#ifndef TW_FIT_CHUNKS_H
#define TW_FIT_CHUNKS_H

#include "fit/plan.h"

/* Runs every fit, and returns once the device is done with the caller's memory, even if it fails.
 */
talweg_status tw_fit_in_chunks(const tw_fit_plan *plan);

#endif
