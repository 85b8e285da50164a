/* 8-bit state. A code counts fp32 levels, eight to the octave, up from the base of its block, and
 * the base is set so that the block's largest value gets the top code. */
#ifndef TW_FORMATS_Q8_H
#define TW_FORMATS_Q8_H

#include "formats/bf16.h"

enum {
    Q8_BLOCK = 16,
    Q8_DROPPED_BITS = 20,
    Q8_SIGN = 128
};

#ifdef __OPENCL_VERSION__
/* A q8 level is a bf16 without its last bits, so the coding runs on 16-bit lanes. NVIDIA's older
 * compiler shifts those only by a vector. */
#define Q8_SHIFT (Q8_DROPPED_BITS - 16)
#define BF16_SIGN (ushort)0x8000

INLINE ushort tw_largest_lane(ushort16 x)
{
    ushort4 four = FOLD(ushort8, ushort4, LARGER, FOLD(ushort16, ushort8, LARGER, x));
    four = LARGER(four, four.zwxy);
    return LARGER(four, four.yxwz).x;
}

INLINE global ushort *tw_q8_base(tw_address at)
{
    return (global ushort *)(at.buffer + at.capacity) + at.element / Q8_BLOCK;
}

/* A compiler for NVIDIA moves at most four lanes at once, and sees through a mere cast. */
INLINE void tw_store_codes(tw_address at, uchar16 codes)
{
#if GPU
    const union {
        uchar16 whole;
        uchar lane[Q8_BLOCK];
    } bytes = {codes};
#define WORD(k)                                                                                    \
    (bytes.lane[k] | bytes.lane[k + 1] << 8 | bytes.lane[k + 2] << 16 |                            \
     (uint)bytes.lane[k + 3] << 24)
    *(global uint4 *)(at.buffer + at.element) = (uint4)(WORD(0), WORD(4), WORD(8), WORD(12));
#undef WORD
#else
    *(global uchar16 *)(at.buffer + at.element) = codes;
#endif
}

INLINE vec tw_q8_load(tw_address at)
{
    const svec code = WIDE(convert_ushort)(*(global WIDE(uchar) *)(at.buffer + at.element));
    const svec steps = at.nonnegative ? code : code & (ushort)(Q8_SIGN - 1);
    const svec size = steps == (svec)0 ? (svec)0 : (steps + *tw_q8_base(at)) << (svec)Q8_SHIFT;
    return tw_from_bf16(at.nonnegative ? size : size | (code << (svec)8 & BF16_SIGN));
}

/* Levels are the same in every block, so a moving base never rounds a value again. Below the
 * block's reach a signed value becomes 0, and a non-negative one the least that is not 0: both
 * make an update smaller. */
INLINE void tw_q8_store(tw_address at, vec x, uvec noise)
{
    ushort16 rounded;
    if (!tw_gather_block(&rounded, at,
                         tw_high_half(as_uvec(x) + (noise >> (32 - Q8_DROPPED_BITS)))))
        return;
    const ushort16 level = (rounded & (ushort)~BF16_SIGN) >> (ushort16)Q8_SHIFT;
    const ushort base = max(tw_largest_lane(level) - (at.nonnegative ? 255 : Q8_SIGN - 1), 0);
    const ushort16 steps = LARGER(level, (ushort16)base) - base;
    const ushort16 least = level == (ushort16)0 ? (ushort16)0 : (ushort16)1;
    tw_store_codes(at,
                   convert_uchar16(at.nonnegative ? LARGER(steps, least)
                                                  : steps | (rounded & BF16_SIGN) >> (ushort16)8));
    *tw_q8_base(at) = base;
}
#else
static inline uint32_t tw_q8_level(float value)
{
    const uint32_t level = tw_shift_to_even(tw_bits_of(value) & ~SIGN_BIT, Q8_DROPPED_BITS);
    const uint32_t largest = (INFINITY_BITS >> Q8_DROPPED_BITS) - 1;
    return level < largest ? level : largest;
}

static inline void tw_q8_encode(tw_coded out, const float *values)
{
    const uint32_t reach = out.nonnegative ? UINT8_MAX : Q8_SIGN - 1;
    uint8_t *codes = out.codes;
    for (size_t first = 0; first < out.count; first += Q8_BLOCK) {
        const size_t end = first + Q8_BLOCK < out.count ? first + Q8_BLOCK : out.count;
        uint32_t base = 0;
        for (size_t i = first; i < end; i++)
            base = tw_q8_level(values[i]) > base + reach ? tw_q8_level(values[i]) - reach : base;
        ((uint16_t *)out.side)[first / Q8_BLOCK] = base;
        for (size_t i = first; i < end; i++) {
            const uint32_t steps =
                tw_q8_level(values[i]) > base ? tw_q8_level(values[i]) - base : 0;
            if (out.nonnegative)
                codes[i] = values[i] > 0 ? steps + (steps == 0) : 0;
            else
                codes[i] = steps | (signbit(values[i]) ? Q8_SIGN : 0);
        }
    }
}

static inline void tw_q8_decode(float *values, tw_coded in)
{
    for (size_t i = 0; i < in.count; i++) {
        const uint32_t code = ((uint8_t *)in.codes)[i], base = ((uint16_t *)in.side)[i / Q8_BLOCK];
        const uint32_t steps = in.nonnegative ? code : code % Q8_SIGN;
        const float size = steps ? tw_float_of((steps + base) << Q8_DROPPED_BITS) : 0;
        values[i] = code == steps ? size : -size;
    }
}
#endif

#endif
