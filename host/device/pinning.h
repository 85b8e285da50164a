/* Giving each of PoCL's worker threads a core. Left alone, two of them often share one, which
 * doubles the time of a step. */
#ifndef TW_DEVICE_PINNING_H
#define TW_DEVICE_PINNING_H

#include "device/device.h"

/* Acts once in a process. It does nothing on other drivers, unless there is one worker for each
 * core that the process may use, in a rank of a larger job, or if POCL_AFFINITY is set. */
talweg_status tw_pin_pocl_threads(talweg_device *device);

#endif
