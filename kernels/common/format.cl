/* Conversions between fp32 and the storage formats. `noise` has its random bits at the top. */

#define MAGNITUDE 0x7FFFFFFF
#define widen WIDE(convert_uint)
#define to_16_bits WIDE(convert_ushort)

typedef WIDE(ushort) svec;

/* The largest magnitude that stays finite, however it is rounded. */
INLINE float largest_in(uint format)
{
    switch (format) {
    case FORMAT_BF16:
        return 0x1.FEp127F;
    case FORMAT_F16:
        return 65504;
    case FORMAT_Q8:
    case FORMAT_Q8_NONNEGATIVE:
        return 0x1.Ep127F;
    default:
        return FLT_MAX;
    }
}

INLINE ivec fits(vec x, uint format)
{
    return as_vec(as_ivec(x) & MAGNITUDE) <= largest_in(format);
}

INLINE vec from_bf16(svec bits)
{
    return as_vec(widen(bits) << 16);
}

/* Ties go away from zero, so that what is dropped fits in 16 signed bits. */
INLINE svec to_bf16(vec x)
{
    return to_16_bits((as_uvec(x) + 0x8000) >> 16);
}

INLINE svec to_bf16_randomly(vec x, uvec noise)
{
    return to_16_bits((as_uvec(x) + (noise >> 16)) >> 16);
}

INLINE svec low_half(vec x)
{
    return to_16_bits(as_uvec(x));
}

INLINE vec join_halves(vec high, svec low)
{
    const vec whole = as_vec(as_ivec(high) + WIDE(convert_int)(WIDE(as_short)(low)));
    /* A caller who overwrites the high half leaves a stale low half, which must not turn 0 or
     * infinity into something else. */
    return (high != 0) & fits(high, FORMAT_F32) ? whole : high;
}

INLINE vec from_f16(svec bits)
{
    return WIDE(vload_half)(0, (const half *)&bits);
}

INLINE svec to_f16(vec x)
{
    svec bits;
    WIDE(vstore_half)(x, 0, (half *)&bits);
    return bits;
}

INLINE svec to_f16_randomly(vec x, uvec noise)
{
    /* Adding the smallest normal gives a subnormal the same 13 bits to drop as any other value. */
    const uvec sign = as_uvec(x) & ~MAGNITUDE;
    const vec size = as_vec(as_uvec(x) ^ sign);
    const vec lift = size < 0x1p-14F ? (vec)0x1p-14F : (vec)0;
    const vec rounded = as_vec((as_uvec(size + lift) + (noise >> 19)) & ~0x1FFFU) - lift;
    return to_f16(as_vec(as_uvec(rounded) | sign));
}

INLINE vec from_q8(WIDE(uchar) codes, uint base, uint format)
{
    const uvec code = widen(codes);
    const uvec steps = format == FORMAT_Q8 ? code & (Q8_SIGN - 1) : code;
    const uvec size = steps == 0 ? (uvec)0 : (steps + base) << Q8_DROPPED_BITS;
    return as_vec(format == FORMAT_Q8 ? size | (code ^ steps) << 24 : size);
}

/* Levels are the same in every block, so a moving base never rounds a value again. Below the
 * block's reach a signed value becomes 0, and a non-negative one the least that is not 0: both
 * make an update smaller. */
INLINE WIDE(uchar) to_q8(vec x, uint *base, uint format, uvec noise)
{
    const uvec size = as_uvec(x) & MAGNITUDE;
    const ivec level = as_ivec((size + (noise >> (32 - Q8_DROPPED_BITS))) >> Q8_DROPPED_BITS);
    const int reach = format == FORMAT_Q8 ? Q8_SIGN - 1 : 255;
    const int lowest = max(largest_lane(level) - reach, 0);
    *base = lowest;
    const ivec steps = level - lowest;
    if (format == FORMAT_Q8)
        return WIDE(convert_uchar)(LARGER(steps, (ivec)0) | (as_ivec(x) >> 24 & Q8_SIGN));
    const ivec least = -(x > 0);
    return WIDE(convert_uchar)(LARGER(steps, least));
}
