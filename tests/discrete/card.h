/* An OpenCL loader layer under which a CPU's driver takes the liberties of a card with its own
 * memory. The device keeps its type, so it runs the kernels that the quick suite has compiled.
 *
 * - A command starts only once it has been flushed, and then only when the host waits or polls. So
 *   the host memory of a transfer that does not block is read or written as late as it may be.
 * - A command that waits for an unflushed one on another queue could hang, and is refused.
 * - New buffers hold 0xFF bytes, which are NaN as floats.
 * - No page is shared: CL_MEM_USE_HOST_PTR and a map both give a copy.
 * - A fill that returns no event, which breaks Apple's driver, is refused. */
#ifndef TESTS_DISCRETE_CARD_H
#define TESTS_DISCRETE_CARD_H

/* Call before the first OpenCL call, or name the library in OPENCL_LAYERS. */
void card_install(void);

/* The reads and writes, since this was last called, that were not to block but used pageable
 * memory. NVIDIA's driver may block on those. Pinned memory is a map of a CL_MEM_ALLOC_HOST_PTR
 * buffer. */
long card_take_pageable_transfers(void);

#endif
