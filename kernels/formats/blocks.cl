/* Moving the codes and side data of a format with blocks. Such a format rounds each vector to
 * 16-bit pending codes, and codes a block once it has them all. */
#pragma once

#include "formats/coding.h"

INLINE ulong tw_code_bytes(uint bits, ulong count)
{
    return bits < 8 ? count / (8 / bits) : count * (bits / 8);
}

INLINE global uchar *tw_codes_at(tw_address at)
{
    return at.buffer + tw_code_bytes(at.bits, at.element);
}

INLINE global ushort *tw_side_of(tw_address at)
{
    return (global ushort *)(at.buffer + tw_code_bytes(at.bits, at.capacity)) +
           at.element / FORMAT_BLOCK;
}

/* A code is at the bottom of its lane. If it is signed, its sign is at the top too. */
INLINE uvec tw_load_codes(tw_address at)
{
    global const uchar *codes = tw_codes_at(at);
    if (at.bits == 8) {
        const WIDE(uchar) bytes = TO_LANES(WIDE(uchar), *(global WIDE(uchar) *)codes);
        return at.nonnegative ? WIDE(convert_uint)(bytes)
                              : as_uvec(WIDE(convert_int)(WIDE(as_char)(bytes)));
    }
#if WIDTH == 16
    const uvec words = TO_LANES(uvec, (*(global uint2 *)codes).xxxxxxxxyyyyyyyy);
#else
    const uvec words = WIDTH == 8 ? *(global uint *)codes : *(global ushort *)codes;
#endif
    const ivec place = LANES % 8 * 4;
    return at.nonnegative ? words >> as_uvec(place)
                          : as_uvec(as_ivec(words << as_uvec(28 - place)) >> 28);
}

/* A GPU's registers hold only a part of a block, so the parts meet in local memory, and a second
 * store `completes` the block. */
INLINE bool tw_gather_block(ushort16 *block, tw_address at, svec part)
{
#if WIDTH == FORMAT_BLOCK
    *block = part;
    return true;
#else
    if (at.completes)
        *block = *(local ushort16 *)at.pending_code;
    else
        *(local svec *)at.pending_code = part;
    return at.completes;
#endif
}

INLINE ushort tw_largest_lane(ushort16 x)
{
    ushort4 four = FOLD(ushort8, ushort4, LARGER, FOLD(ushort16, ushort8, LARGER, x));
    four = LARGER(four, four.zwxy);
    return LARGER(four, four.yxwz).x;
}

INLINE void tw_store_codes(tw_address at, ushort16 codes)
{
    if (at.bits == 8)
        *(global uchar16 *)tw_codes_at(at) = convert_uchar16(codes);
    else
        *(global uchar8 *)tw_codes_at(at) = convert_uchar8(as_uint8(codes) | as_uint8(codes) >> 12);
}
