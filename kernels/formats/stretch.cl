/* Decoding and coding a stretch of quantised blocks on a CPU, two blocks to a register. Vectors of
 * 32 lanes are Clang's, not OpenCL's. */
#pragma once

#include "formats/quantised.h"

#if WIDTH == FORMAT_BLOCK
#define PAIR (2 * FORMAT_BLOCK)
#define CACHE_LINE 64

typedef short tw_pair __attribute__((ext_vector_type(PAIR)));
typedef uchar tw_pair_bytes __attribute__((ext_vector_type(PAIR), aligned(1)));
typedef uchar16 tw_pair_nibbles __attribute__((aligned(1)));
typedef char tw_pair_signed_bytes __attribute__((ext_vector_type(PAIR), aligned(1)));

#define AS_PAIR(x) __builtin_astype(x, tw_pair)
#define SIXTEEN(x) x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x

DEFINE_CUT_OF(16)
DEFINE_CODES_OF(tw_pair)

/* Puts the number of each of two blocks in all of its lanes. */
#if SPLITS_VECTORS
#define SPREAD(space, two)                                                                         \
    __builtin_shufflevector((short16)((two)[0]), (short16)((two)[1]), SIXTEEN(0), SIXTEEN(16))
#else
#define SPREAD(space, two)                                                                         \
    __builtin_shufflevector(*(space short2 *)(two), (short2)0, SIXTEEN(0), SIXTEEN(1))
#endif

#if SPLITS_VECTORS
typedef char tw_register_bytes __attribute__((vector_size(32)));

/* `x` where `steps` is positive, and 0 where it is 0. */
INLINE tw_pair tw_unless_zero(tw_pair x, tw_pair steps)
{
    x.lo = __builtin_ia32_psignw256(x.lo, steps.lo);
    x.hi = __builtin_ia32_psignw256(x.hi, steps.hi);
    return x;
}

/* AVX2 packs within each half of a register, so one shuffle at the end restores the order. A
 * conversion would mask and shuffle at each step. */
INLINE void tw_store_pair(tw_address at, size_t k, tw_pair codes)
{
    global uchar *to = tw_codes_at(at);
    const tw_register_bytes bytes = __builtin_ia32_packuswb256(codes.lo, codes.hi);
    if (at.bits == 8) {
        ((global tw_pair_bytes *)to)[k] = __builtin_astype(as_long4(bytes).s0213, tw_pair_bytes);
    } else {
        const short16 joined =
            __builtin_ia32_pmaddubsw256(bytes, (tw_register_bytes)(short16)0x1001);
        ((global tw_pair_nibbles *)to)[k] =
            as_uchar16(as_int8(__builtin_ia32_packuswb256(joined, joined)).s0415);
    }
}
#else
INLINE tw_pair tw_unless_zero(tw_pair x, tw_pair steps)
{
    return steps == (tw_pair)0 ? (tw_pair)0 : x;
}

INLINE void tw_store_pair(tw_address at, size_t k, tw_pair codes)
{
    global uchar *bytes = tw_codes_at(at);
    if (at.bits == 8)
        ((global tw_pair_bytes *)bytes)[k] = __builtin_convertvector(codes, tw_pair_bytes);
    else
        ((global tw_pair_nibbles *)bytes)[k] =
            convert_uchar16(as_uint16(codes) | as_uint16(codes) >> 12);
}
#endif

INLINE tw_pair tw_bases_of_pair(tw_address at, size_t k)
{
    return SPREAD(global, (global short *)tw_side_of(at) + 2 * k);
}

/* The codes of pair `k`, laid out as by tw_load_codes. */
INLINE tw_pair tw_load_pair(tw_address at, size_t k)
{
    global const uchar *codes = tw_codes_at(at);
    if (at.bits == 8 && at.nonnegative)
        return __builtin_convertvector(((global tw_pair_bytes *)codes)[k], tw_pair);
    if (at.bits == 8)
        return __builtin_convertvector(((global tw_pair_signed_bytes *)codes)[k], tw_pair);
    /* A product moves each half of a byte into a lane of its own. A signed half goes to the top,
     * and the shift extends its sign. */
    const uint16 bytes = convert_uint16(((global tw_pair_nibbles *)codes)[k]);
    return at.nonnegative ? AS_PAIR(bytes * 0x1001) : AS_PAIR(bytes * 0x1001000) >> (tw_pair)12;
}

/* Into bf16s, which hold every level. A signed code's upper bits all hold its sign, so one of them
 * is kept, and the shift takes it to the top. */
INLINE void tw_decode_stretch(tw_pair *values, tw_address at)
{
#pragma unroll 2
    for (size_t k = 0; k < STRETCH / PAIR; k++) {
        const tw_pair code = tw_load_pair(at, k), steps = code & (short)TOP_CODE(at);
        const tw_pair base = tw_unless_zero(tw_bases_of_pair(at, k), steps);
        const short sign = at.nonnegative ? 0 : 0x8000 >> LEVEL_SHIFT(at);
        values[k] = ((code & (short)(sign | TOP_CODE(at))) + base) << (tw_pair)LEVEL_SHIFT(at);
    }
}

/* The larger of two picks among the 32-bit lanes of `a` and `b`. `lanes` lists a pick from its
 * first lane, and the second pick begins `apart` lanes after the first. */
#define LARGER_PICK(a, b, lanes, apart)                                                            \
    as_uint16(LARGER(AS_PAIR(__builtin_shufflevector(a, b, lanes(0))),                             \
                     AS_PAIR(__builtin_shufflevector(a, b, lanes(apart)))))

/* Halves the lanes of each block, and sets those of `a` beside those of `b`. No lane leaves its
 * quarter of the vector, since that would cost AVX2 a second shuffle. */
INLINE uint16 tw_fold_in_quarters(uint16 a, uint16 b)
{
#define QUARTER(k) k, k + 2, k + 16, k + 18
#define QUARTERS(k) QUARTER(k), QUARTER(k + 4), QUARTER(k + 8), QUARTER(k + 12)
    return LARGER_PICK(a, b, QUARTERS, 1);
}

/* After two such folds, a block has one lane in each of two neighbouring quarters. The even blocks
 * are in the first half. This leaves one lane for each block, in order. */
INLINE uint16 tw_fold_across_quarters(uint16 a, uint16 b)
{
#define INTERLEAVED(k) k, k + 8, k + 1, k + 9, k + 2, k + 10, k + 3, k + 11
#define BOTH_INTERLEAVED(k) INTERLEAVED(k), INTERLEAVED(k + 16)
    return LARGER_PICK(a, b, BOTH_INTERLEAVED, 4);
}

/* Sixteen blocks share the shuffles that find their largest levels. */
INLINE uint16 tw_bases_under(tw_address at, const tw_pair *pending_codes)
{
#define SIZES(k) (as_uint16(pending_codes[k]) & 0x7FFF7FFF)
#define FOUR_FROM(k) tw_fold_in_quarters(SIZES(k), SIZES((k) + 1))
    const uint16 two = tw_fold_across_quarters(tw_fold_in_quarters(FOUR_FROM(0), FOUR_FROM(2)),
                                               tw_fold_in_quarters(FOUR_FROM(4), FOUR_FROM(6)));
#undef FOUR_FROM
#undef SIZES
    const uint16 largest = LARGER(two >> 16, two & 0xFFFF) >> LEVEL_SHIFT(at);
    return EXCESS(largest, (uint16)TOP_CODE(at));
}

/* Sixteen blocks, two stretches further on. */
INLINE void tw_fetch_blocks_ahead(tw_address at, size_t block)
{
    at.element += 2 * STRETCH + block * FORMAT_BLOCK;
    __builtin_prefetch(tw_side_of(at));
    for (uint byte = 0; byte < tw_code_bytes(at.bits, 16 * FORMAT_BLOCK); byte += CACHE_LINE)
        __builtin_prefetch(tw_codes_at(at) + byte);
}

INLINE void tw_code_stretch(tw_address at, const tw_pair *pending_codes)
{
    union {
        ushort16 sixteen[STRETCH / FORMAT_BLOCK / 16];
        short each[STRETCH / FORMAT_BLOCK];
    } cuts;
#pragma unroll 1
    for (size_t block = 0; block < STRETCH / FORMAT_BLOCK; block += 16) {
        tw_fetch_blocks_ahead(at, block);
        const uint16 bases = tw_bases_under(at, pending_codes + block / 2);
        const uint16 keys = at.key + (uint)block + as_uint16(IN_ORDER);
        tw_store_ushort(tw_side_of(at) + block, true, WIDTH, convert_ushort16(bases));
        cuts.sixteen[block / 16] = convert_ushort16(tw_cut_of16(keys, as_int16(bases)));
    }
#pragma unroll 2
    for (size_t k = 0; k < STRETCH / PAIR; k++) {
        const tw_pair base = tw_bases_of_pair(at, k), cut = SPREAD(private, cuts.each + 2 * k);
        tw_store_pair(at, k, tw_codes_of_tw_pair(at, pending_codes[k], base, cut));
    }
}
#endif
