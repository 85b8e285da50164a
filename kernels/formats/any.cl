/* Loading and storing in any format. With a constant `format`, each call compiles to the code of
 * that one alone. */
#pragma once

#include "formats/table.h"

/* The compiler's front end drops the other formats at once. Its optimiser would first work on them
 * again in every function that a format's number passes through. */
#ifndef USED_FORMATS
#define USED_FORMATS ~0U
#endif
#define IS_USED(format) ((USED_FORMATS >> (format)&1) != 0)

#define TRAITS_CASE(id, word, coding, dtype, bits, block, side, nonnegative, paired, largest,      \
                    blur)                                                                          \
    case FORMAT_##id:                                                                              \
        return (tw_traits){bits, block, nonnegative, largest};
#define LOAD_CASE(id, word, coding, dtype, bits, block, side, nonnegative, paired, largest, blur)  \
    case FORMAT_##id:                                                                              \
        return IS_USED(FORMAT_##id) ? tw_##coding##_load(at) : (vec)0;
#define STORE_CASE(id, word, coding, dtype, bits, block, side, nonnegative, paired, largest, blur) \
    case FORMAT_##id:                                                                              \
        if (IS_USED(FORMAT_##id))                                                                  \
            tw_##coding##_store(at, x, noise);                                                     \
        break;

typedef struct {
    uint bits, block;
    bool nonnegative;
    float largest;
} tw_traits;

INLINE tw_traits tw_traits_of(uint format)
{
    switch (format) {
        TW_EACH_FORMAT(TRAITS_CASE)
    }
    return (tw_traits){16, 1}; /* FORMAT_LOW_HALF */
}

INLINE ivec tw_fits(vec x, uint format)
{
    return as_vec(as_ivec(x) & MAGNITUDE) <= tw_traits_of(format).largest;
}

INLINE tw_address tw_with_traits(uint format, tw_address at)
{
    at.bits = tw_traits_of(format).bits;
    at.nonnegative = tw_traits_of(format).nonnegative;
    return at;
}

INLINE vec tw_load_as(uint format, tw_address at)
{
    at = tw_with_traits(format, at);
    switch (format) {
        TW_EACH_FORMAT(LOAD_CASE)
    }
    return 0;
}

INLINE void tw_store_as(uint format, tw_address at, vec x, uvec noise)
{
    at = tw_with_traits(format, at);
    switch (format) {
        TW_EACH_FORMAT(STORE_CASE)
    }
}
