/* Handing state that lies in the caller's memory to the device, and back. Between the two, the host
 * leaves the slabs alone. The calls nest, and do nothing for an optimizer without an allocator. */
#ifndef TW_STEP_SLABS_H
#define TW_STEP_SLABS_H

#include "step/step.h"

/* Even if it fails, tw_return_slabs must follow. */
talweg_status tw_take_slabs(tw_step *step);
/* Waits. `status` is that of the work in between, and is returned if it is a failure. */
talweg_status tw_return_slabs(tw_step *step, talweg_status status);

#endif
