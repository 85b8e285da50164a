/* Work-groups cannot wait for each other, so a long sum or a sort takes several launches, or
 * rounds. The host and the kernels count them alike. This file is C and OpenCL C at once. */
#ifndef TW_ROUNDS_H
#define TW_ROUNDS_H

#include "common/tables.h"

enum {
    FAN_IN = 64,        /* the most terms that a work-item sums in a round */
    GROUP_FAN_IN = 512, /* and a work-group */
    MERGE_WAYS = 4      /* sorted runs that become one in a round */
};

/* The partial sums that are left of `count` terms after `rounds`. */
static inline uint32_t tw_parts_after(uint32_t count, uint32_t rounds)
{
    for (uint32_t round = 0; round < rounds; round++)
        count = (count + FAN_IN - 1) / FAN_IN;
    return count;
}

/* The rounds until one work-item can sum what is left. */
static inline uint32_t tw_folds(uint32_t count)
{
    uint32_t rounds = 0;
    while (tw_parts_after(count, rounds) > FAN_IN)
        rounds++;
    return rounds;
}

/* The work-items that share a row of `vectors`. Two neighbours read a whole 32-byte sector. */
static inline uint32_t tw_strips(uint32_t vectors)
{
    return vectors > FAN_IN ? tw_parts_after(vectors, 1) : vectors > 4 ? 2 : 1;
}

/* The first round sorts runs of FAN_IN. */
static inline uint32_t tw_sort_rounds(uint32_t count)
{
    uint32_t rounds = 1;
    for (uint64_t run = FAN_IN; run < count; run *= MERGE_WAYS)
        rounds++;
    return rounds;
}

#endif
