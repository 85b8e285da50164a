/* Decoding and coding a stretch of quantised blocks on a CPU, two blocks to a register. Vectors of
 * 32 lanes are Clang's, not OpenCL's. */
#pragma once

#include "formats/quantised.h"

#if WIDTH == FORMAT_BLOCK
#define PAIR (2 * FORMAT_BLOCK)
#define CACHE_LINE 64

typedef ushort tw_pair __attribute__((ext_vector_type(PAIR)));
typedef uchar tw_pair_bytes __attribute__((ext_vector_type(PAIR), aligned(1)));
typedef uchar16 tw_pair_nibbles __attribute__((aligned(1)));
typedef char tw_pair_signed_bytes __attribute__((ext_vector_type(PAIR), aligned(1)));

#define AS_PAIR(x) __builtin_astype(x, tw_pair)
#define SIXTEEN(x) x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x

DEFINE_CUT_OF(16)
DEFINE_CODES_OF(tw_pair)

/* Puts each block's number in all of its lanes. */
INLINE tw_pair tw_spread(ushort2 two)
{
    return __builtin_shufflevector(two, two, SIXTEEN(0), SIXTEEN(1));
}

INLINE tw_pair tw_bases_of_pair(tw_address at, size_t k)
{
    return tw_spread(((global ushort2 *)tw_side_of(at))[k]);
}

/* The codes of pair `k`, laid out as by tw_load_codes. */
INLINE tw_pair tw_load_pair(tw_address at, size_t k)
{
    global const uchar *codes = tw_codes_at(at);
    if (at.bits == 8 && at.nonnegative)
        return __builtin_convertvector(((global tw_pair_bytes *)codes)[k], tw_pair);
    if (at.bits == 8)
        return __builtin_convertvector(((global tw_pair_signed_bytes *)codes)[k], tw_pair);
    const tw_pair low = AS_PAIR(convert_uint16(((global tw_pair_nibbles *)codes)[k]) * 0x1001);
    return at.nonnegative ? low : (low & (ushort)TOP_CODE(at)) | low << (tw_pair)12;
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

/* Into bf16s, which hold every level. */
INLINE void tw_decode_stretch(tw_pair *values, tw_address at)
{
#pragma unroll 4
    for (size_t k = 0; k < STRETCH / PAIR; k++) {
        const tw_pair code = tw_load_pair(at, k), steps = code & (ushort)TOP_CODE(at), zero = 0;
        const tw_pair size =
            steps == zero ? zero : (steps + tw_bases_of_pair(at, k)) << (tw_pair)LEVEL_SHIFT(at);
        values[k] = at.nonnegative ? size : size | (code & (ushort)0x8000);
    }
}

/* The result has the blocks of both, with half as many lanes for each. */
INLINE tw_pair tw_fold_blocks(tw_pair first, tw_pair second)
{
    const uint16 a = as_uint16(first), b = as_uint16(second);
    return LARGER(AS_PAIR((uint16)(a.even, b.even)), AS_PAIR((uint16)(a.odd, b.odd)));
}

/* Sixteen blocks share the shuffles that find their largest levels. Doubling drops the signs. */
INLINE uint16 tw_bases_under(tw_address at, const tw_pair *drafts)
{
#define FOUR_FROM(k) tw_fold_blocks(drafts[k] << (tw_pair)1, drafts[(k) + 1] << (tw_pair)1)
    const uint16 two = as_uint16(tw_fold_blocks(tw_fold_blocks(FOUR_FROM(0), FOUR_FROM(2)),
                                                tw_fold_blocks(FOUR_FROM(4), FOUR_FROM(6))));
#undef FOUR_FROM
    const uint16 largest = LARGER(two >> 16, two & 0xFFFF) >> (LEVEL_SHIFT(at) + 1);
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

INLINE void tw_code_stretch(tw_address at, const tw_pair *drafts)
{
    union {
        ushort16 sixteen[STRETCH / FORMAT_BLOCK / 16];
        ushort2 two[STRETCH / PAIR];
    } cuts;
#pragma unroll 1
    for (size_t block = 0; block < STRETCH / FORMAT_BLOCK; block += 16) {
        tw_fetch_blocks_ahead(at, block);
        const uint16 bases = tw_bases_under(at, drafts + block / 2);
        const uint16 keys = at.key + (uint)block + as_uint16(IN_ORDER);
        tw_store_ushort(tw_side_of(at) + block, true, WIDTH, convert_ushort16(bases));
        cuts.sixteen[block / 16] = convert_ushort16(tw_cut_of16(keys, as_int16(bases)));
    }
#pragma unroll 4
    for (size_t k = 0; k < STRETCH / PAIR; k++) {
        const tw_pair base = tw_bases_of_pair(at, k), cut = tw_spread(cuts.two[k]);
        tw_store_pair(at, k, tw_codes_of_tw_pair(at, drafts[k], base, cut));
    }
}
#endif
