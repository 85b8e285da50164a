/* The device's queue, and the events of commands on it. */
#ifndef TW_DEVICE_QUEUE_H
#define TW_DEVICE_QUEUE_H

#include "device/linger.h"

/* Enqueues any command but a kernel, as in TW_ENQUEUE(clEnqueueCopyBuffer, device, from, ...). */
#define TW_ENQUEUE(function, device, ...)                                                          \
    tw_count_command(device, TW_CL(function, tw_open_queue(device), __VA_ARGS__))

/* The queue, on which a command starts without waiting for tw_finish. */
cl_command_queue tw_open_queue(const talweg_device *device);
/* Follows each command. Returns `status`. */
talweg_status tw_count_command(talweg_device *device, talweg_status status);

/* Starts the commands so far, on which a driver may otherwise sit. */
talweg_status tw_flush(const talweg_device *device);
/* Waits for them. */
talweg_status tw_finish(talweg_device *device);
/* Has later commands wait for `events`. */
talweg_status tw_enqueue_barrier(talweg_device *device, cl_uint count, const cl_event *events);
talweg_status tw_enqueue_marker(cl_event *out, talweg_device *device);

bool tw_has_ended(cl_event event);
talweg_status tw_await(cl_event event);
/* Releases an event, if there is one, and leaves NULL. */
void tw_drop_event(cl_event *event);

#endif
