/* The harness of programs that run under mpirun. Every rank runs every test. */
#ifndef TESTS_RANKS_H
#define TESTS_RANKS_H

#include <talweg/mpi.h>

#include "support/fixture.h"

enum {
    MAX_RANKS = 8
};

extern int my_rank, rank_count;

static inline bool am_last(void)
{
    return my_rank == rank_count - 1;
}

/* A file in the folder that CMake gives the test. The last few results stay valid. */
const char *path_to(const char *name);

void assert_same_on_all_ranks(const void *data, size_t bytes);

#endif
