#ifndef BENCH_LAUNCHES_H
#define BENCH_LAUNCHES_H

#include <stddef.h>

/* The kernels that this process has enqueued, Talweg's and CLBlast's among them. */
size_t launches_so_far(void);

#endif
