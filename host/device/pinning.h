/* Giving each of PoCL's worker threads a core. Left alone, two of them often share one, which
 * doubles the time of a step. */
#ifndef TW_DEVICE_PINNING_H
#define TW_DEVICE_PINNING_H

#include "device/device.h"

/* Only on PoCL, with one worker for each core that the process may use. Not in a rank of a larger
 * job, or if POCL_AFFINITY is set. */
bool tw_can_pin_workers(const tw_device_info *info);
/* Acts once in a process. */
talweg_status tw_pin_workers(talweg_device *device);

#endif
