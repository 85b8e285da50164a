/* 8-bit and 4-bit state. A level is an fp32 without its last bits: there are eight to the octave in
 * q8, and two in q4. A code counts levels up from the base of its block, and the base is set so
 * that the block's largest value gets the top code. Code 0 is 0. Levels are the same in every
 * block, so a moving base never rounds a value again. */
#ifndef TW_FORMATS_QUANTISED_H
#define TW_FORMATS_QUANTISED_H

#include "formats/coding.h"

#define DROPPED_BITS(format) ((format).bits == 8 ? 20U : 22U)
#define TOP_CODE(format) ((1U << ((format).bits - !(format).nonnegative)) - 1)

/* Below its block's range, a non-negative value takes code 1, and a signed q8 value code 0: both
 * make an update smaller. Signed q4's range is so short that an average could then never leave 0,
 * so it rounds between those two codes as between any others. */
#define ROUNDS_BELOW_RANGE(format) ((format).bits == 4 && !(format).nonnegative)

#ifdef __OPENCL_VERSION__
#include "formats/bf16.h"
#include "formats/blocks.cl"

/* A pending code is a rounded value's sign and level, as the leading bits of a bf16. */
#define LEVEL_SHIFT(format) (DROPPED_BITS(format) - 16)

INLINE vec tw_quantised_load(tw_address at)
{
    if (at.is_staged)
        return tw_from_bf16(*at.stage);
    const uvec code = tw_load_codes(at);
    const uvec steps = code & TOP_CODE(at);
    const uvec size = steps == 0 ? (uvec)0 : (steps + *tw_side_of(at)) << DROPPED_BITS(at);
    return as_vec(at.nonnegative ? size : size | (code & ~MAGNITUDE));
}

/* A value x below the range must become the least level L with the chance x / L. So each block
 * draws a u in (0, 1], and its cut is the highest level below u L. This is for N blocks in a row.
 */
#define DEFINE_CUT_OF(N)                                                                           \
    INLINE int##N tw_cut_of##N(uint##N key, int##N base)                                           \
    {                                                                                              \
        key *= 0x7FEB352DU;                                                                        \
        const float##N u = convert_float##N(as_int##N((key ^ key >> 15) * 0x846CA68BU >> 10) + 1); \
        const float##N least = as_float##N((((base + 1) & 1) + 2 * (127 - 22)) << 22);             \
        return max(((as_int##N(u * least) - 1) >> 22) + ((base + 1) & ~1) - 2 * 127, 0);           \
    }

#define EXCESS(a, b) (LARGER(a, b) - (b))

/* For any vector of signed 16-bit lanes, which AVX2 compares in one instruction. A level at or
 * under the cut becomes 0. NVIDIA's older compiler shifts such lanes only by a vector. */
#define DEFINE_CODES_OF(type)                                                                      \
    INLINE type tw_codes_of_##type(tw_address at, type pending_codes, type base, type cut)         \
    {                                                                                              \
        const type level = (pending_codes & (short)0x7FFF) >> (type)LEVEL_SHIFT(at), zero = 0;     \
        const type sign = pending_codes >> (type)(16 - at.bits) & (short)(TOP_CODE(at) + 1);       \
        if (!at.nonnegative && !ROUNDS_BELOW_RANGE(at))                                            \
            return MAX_LANES(level - base, zero) | sign;                                           \
        const type steps = level - base, one = 1;                                                  \
        if (at.nonnegative)                                                                        \
            return MAX_LANES(steps, MIN_LANES(level, one));                                        \
        return (level > cut ? MAX_LANES(steps, one) : zero) | sign;                                \
    }

DEFINE_CUT_OF()

#if GPU
/* The code that a level takes if it is at or below the base. */
INLINE int tw_least_code(tw_address at, int level, int cut)
{
    if (ROUNDS_BELOW_RANGE(at))
        return clamp(level - cut, 0, 1);
    return at.nonnegative ? min(level, 1) : 0;
}

/* The signs of two pending codes, as the top bits of two codes. The product moves the first sign
 * up. */
INLINE uint tw_signs_of(tw_address at, uint pair)
{
    return (pair & 0x80008000) * (1 + (1 << (16 - at.bits))) >> (32 - 2 * at.bits);
}

/* The same codes as DEFINE_CODES_OF gives, in whole words: 16-bit lanes cost a GPU more. */
INLINE void tw_code_block(tw_address at, ushort16 pending_codes)
{
    const union {
        ushort16 whole;
        uint pairs[FORMAT_BLOCK / 2];
    } block = {pending_codes};
    int levels[FORMAT_BLOCK], largest = TOP_CODE(at);
#pragma unroll
    for (uint k = 0; k < FORMAT_BLOCK; k++) {
        levels[k] = block.pairs[k / 2] << (k % 2 ? 1 : 17) >> (17 + LEVEL_SHIFT(at));
        largest = max(largest, levels[k]);
    }
    const int base = largest - TOP_CODE(at), cut = tw_cut_of(at.key, base);

    uint fours[FORMAT_BLOCK / 4] = {0};
#pragma unroll
    for (uint k = 0; k < FORMAT_BLOCK; k++)
        fours[k / 4] += max(levels[k] - base, tw_least_code(at, levels[k], cut)) << k % 4 * at.bits;
    if (!at.nonnegative)
#pragma unroll
        for (uint k = 0; k < FORMAT_BLOCK; k += 2)
            fours[k / 4] |= tw_signs_of(at, block.pairs[k / 2]) << k % 4 * at.bits;

    if (at.bits == 8)
        *(global uint4 *)tw_codes_at(at) = (uint4)(fours[0], fours[1], fours[2], fours[3]);
    else
        *(global uint2 *)tw_codes_at(at) =
            (uint2)(fours[0] | fours[1] << 16, fours[2] | fours[3] << 16);
    *tw_side_of(at) = base;
}
#else
DEFINE_CODES_OF(short16)

INLINE void tw_code_block(tw_address at, ushort16 pending_codes)
{
    const uint largest =
        tw_largest_lane((pending_codes & (ushort)0x7FFF) >> (ushort16)LEVEL_SHIFT(at));
    const short base = EXCESS(largest, TOP_CODE(at)), cut = tw_cut_of(at.key, base);
    tw_store_codes(at, as_ushort16(tw_codes_of_short16(at, as_short16(pending_codes), base, cut)));
    *tw_side_of(at) = base;
}
#endif

INLINE void tw_quantised_store(tw_address at, vec x, uvec noise)
{
    const svec part = tw_high_half(as_uvec(x) + (noise >> (32 - DROPPED_BITS(at))));
    ushort16 pending_codes;
    if (at.is_staged)
        *at.stage = part;
    else if (tw_gather_block(&pending_codes, at, part))
        tw_code_block(at, pending_codes);
}
#else
static inline uint32_t tw_nearest_level(tw_coded format, float value)
{
    const uint32_t level = tw_shift_to_even(tw_bits_of(value) & ~SIGN_BIT, DROPPED_BITS(format));
    const uint32_t largest = (INFINITY_BITS >> DROPPED_BITS(format)) - 1;
    return level < largest ? level : largest;
}

static inline uint32_t tw_nearest_code(tw_coded format, float value, uint32_t base)
{
    const uint32_t level = tw_nearest_level(format, value);
    /* Half of q4's least level is two levels below it. */
    const bool rises = format.nonnegative || (ROUNDS_BELOW_RANGE(format) && level + 2 > base);
    const uint32_t steps = level > base ? level - base : level > 0 && rises;
    return !format.nonnegative && signbit(value) ? steps | (TOP_CODE(format) + 1) : steps;
}

/* Of the two 4-bit codes in a byte, the first is in the low half. */
static inline void tw_quantised_encode(tw_coded out, const float *values)
{
    uint8_t *bytes = out.codes;
    memset(bytes, 0, (out.count * out.bits + 7) / 8);
    for (size_t first = 0; first < out.count; first += FORMAT_BLOCK) {
        const size_t end = first + FORMAT_BLOCK < out.count ? first + FORMAT_BLOCK : out.count;
        uint32_t top = TOP_CODE(out);
        for (size_t i = first; i < end; i++)
            top = tw_nearest_level(out, values[i]) > top ? tw_nearest_level(out, values[i]) : top;
        const uint32_t base = ((uint16_t *)out.side)[first / FORMAT_BLOCK] = top - TOP_CODE(out);
        for (size_t i = first; i < end; i++)
            bytes[i * out.bits / 8] |= tw_nearest_code(out, values[i], base) << (i * out.bits % 8);
    }
}

static inline void tw_quantised_decode(float *values, tw_coded in)
{
    for (size_t i = 0; i < in.count; i++) {
        const uint32_t code = ((uint8_t *)in.codes)[i * in.bits / 8] >> (i * in.bits % 8);
        const uint32_t steps = code & TOP_CODE(in), base = ((uint16_t *)in.side)[i / FORMAT_BLOCK];
        const float size = steps ? tw_float_of((steps + base) << DROPPED_BITS(in)) : 0;
        values[i] = !in.nonnegative && code & (TOP_CODE(in) + 1) ? -size : size;
    }
}
#endif

#endif
