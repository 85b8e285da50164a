/* The bytes that a driver has to hold, by OpenCL's rule: a buffer goes once it is released and the
 * queue has drained. A real driver frees it on another thread, a moment after it says so. */
#ifndef TESTS_LAYER_BUFFERS_H
#define TESTS_LAYER_BUFFERS_H

#include "layer.h"

bool buffers_has_room(size_t bytes);
void buffers_created(cl_mem buffer, size_t bytes);
void buffers_referenced(cl_mem buffer, int change);
/* A command has been enqueued, or all of them have ended. */
void buffers_queue_is(bool busy);

#endif
