/* Waiting for PoCL's threads without letting them fall asleep.
 *
 * Waking a worker, and then the caller, takes several times as long as a small kernel. So while
 * short waits follow each other closely, a wait enqueues a native kernel. When that starts, it
 * tells the spinning caller that all earlier commands have ended. It then lingers on its worker
 * until the next wait dismisses it, and the worker goes straight on to the commands behind it. */
#ifndef TW_DEVICE_LINGER_H
#define TW_DEVICE_LINGER_H

#include "device/device.h"

/* For a queue of our own, whose workers are pinned. The device frees it once its queue has ended.
 */
talweg_status tw_linger_create(talweg_device *device);

/* As clFinish. */
cl_int tw_finish_briskly(const talweg_device *device);

/* These do nothing on a device that has no such workers. */

/* Lets the commands behind a lingering kernel start. Kernels alone are left to the next wait. */
void tw_dismiss_lingerer(const talweg_device *device);
/* Returns the queue for the user's own commands, which must never wait behind a lingering kernel.
 */
cl_command_queue tw_share_queue(const talweg_device *device);
/* Whether only Talweg enqueues commands, and so knows of them all. */
bool tw_may_linger(const talweg_device *device);

#endif
