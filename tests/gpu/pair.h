#ifndef TESTS_GPU_PAIR_H
#define TESTS_GPU_PAIR_H

#include <talweg/shard.h>

/* Makes a process the first of two ranks. Its partner agrees with everything, and sends nothing. */
extern const talweg_transport silent_pair;

#endif
