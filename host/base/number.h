/* Numbers as text, the same in every locale, and a little integer arithmetic. */
#ifndef TW_BASE_NUMBER_H
#define TW_BASE_NUMBER_H

#include "base/os.h"

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "Fast math would remove Talweg's checks for NaN; compile its files with -fno-fast-math"
#endif

typedef struct {
    char text[32];
} tw_number_text;

/* The shortest text that parses back to `value`. */
tw_number_text tw_format_number(double value);
/* "1.5 GiB" */
tw_number_text tw_format_bytes(uint64_t bytes);

static inline uint64_t tw_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t tw_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t tw_divide_up(uint64_t count, uint64_t unit)
{
    return (count + unit - 1) / unit;
}

static inline uint64_t tw_round_up(uint64_t count, uint64_t unit)
{
    return tw_divide_up(count, unit) * unit;
}

static inline unsigned tw_count_bits(uint32_t bits)
{
    unsigned count = 0;
    for (; bits; bits &= bits - 1)
        count++;
    return count;
}

#endif
