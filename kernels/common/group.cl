/* Combining a value from each work-item of a group, in a fixed order. */
#pragma once

/* Leaves the result in work-item 0's `mine`, and in scratch[0]. All `size` work-items come here,
 * and `combined` is an expression in `a` and `b`. */
#define REDUCE_GROUP(type, mine, scratch, size, combined)                                          \
    do {                                                                                           \
        const uint item = get_local_id(0);                                                         \
        (scratch)[item] = (mine);                                                                  \
        for (uint others = (size) / 2; others > 0; others /= 2) {                                  \
            barrier(CLK_LOCAL_MEM_FENCE);                                                          \
            if (item < others) {                                                                   \
                const type a = (scratch)[item], b = (scratch)[item + others];                      \
                (scratch)[item] = (combined);                                                      \
            }                                                                                      \
        }                                                                                          \
        (mine) = (scratch)[item];                                                                  \
    } while (0)
