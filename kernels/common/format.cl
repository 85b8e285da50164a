/* Conversions between fp32 and the storage formats. `noise` has its random bits at the top. */

#define MAGNITUDE 0x7FFFFFFF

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

#if PAIRED
typedef union {
    uvec whole;
    PASTE(uint, HALF_WIDTH) halves[2];
} EvenAndOdd;

INLINE vec from_bf16(svec bits)
{
    EvenAndOdd x;
    x.halves[0] = PASTE(as_uint, HALF_WIDTH)(bits) << 16;
    x.halves[1] = PASTE(as_uint, HALF_WIDTH)(bits) & 0xFFFF0000;
    return as_vec(x.whole);
}

INLINE svec high_half(uvec bits)
{
    const EvenAndOdd x = {bits};
    return WIDE(as_ushort)(x.halves[0] >> 16 | (x.halves[1] & 0xFFFF0000));
}
#else
INLINE vec from_bf16(svec bits)
{
    return as_vec(WIDE(convert_uint)(bits) << 16);
}

INLINE svec high_half(uvec bits)
{
    return WIDE(convert_ushort)(bits >> 16);
}
#endif

/* Ties go away from zero, so that what is dropped fits in 16 signed bits. */
INLINE svec to_bf16(vec x)
{
    return high_half(as_uvec(x) + 0x8000);
}

INLINE svec to_bf16_randomly(vec x, uvec noise)
{
    return high_half(as_uvec(x) + (noise >> 16));
}

INLINE svec low_half(vec x)
{
    return high_half(as_uvec(x) << 16);
}

INLINE vec join_halves(vec high, svec low)
{
    const vec whole = as_vec(as_ivec(high) + (as_ivec(from_bf16(low)) >> 16));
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

/* A q8 level is a bf16 without its last bits, so the coding runs on 16-bit lanes. NVIDIA's older
 * compiler shifts those only by a vector. */
#define Q8_SHIFT (svec)(Q8_DROPPED_BITS - 16)
#define BF16_SIGN (ushort)0x8000

INLINE ushort largest_lane(svec x)
{
    ushort4 four = FOLD_TO_4(ushort, LARGER, x);
    four = LARGER(four, four.zwxy);
    return LARGER(four, four.yxwz).x;
}

INLINE vec from_q8(WIDE(uchar) codes, ushort base, uint format)
{
    const svec code = WIDE(convert_ushort)(codes);
    const svec steps = format == FORMAT_Q8 ? code & (ushort)(Q8_SIGN - 1) : code;
    const svec size = steps == (svec)0 ? (svec)0 : (steps + base) << Q8_SHIFT;
    return from_bf16(format == FORMAT_Q8 ? size | (code << (svec)8 & BF16_SIGN) : size);
}

/* Levels are the same in every block, so a moving base never rounds a value again. Below the
 * block's reach a signed value becomes 0, and a non-negative one the least that is not 0: both
 * make an update smaller. */
INLINE WIDE(uchar) to_q8(vec x, ushort *base, uint format, uvec noise)
{
    const svec rounded = high_half(as_uvec(x) + (noise >> (32 - Q8_DROPPED_BITS)));
    const svec level = (rounded & (ushort)~BF16_SIGN) >> Q8_SHIFT;
    const int reach = format == FORMAT_Q8 ? Q8_SIGN - 1 : 255;
    *base = max(largest_lane(level) - reach, 0);
    const svec steps = LARGER(level, (svec)*base) - *base;
    const svec least = level == (svec)0 ? (svec)0 : (svec)1;
    return WIDE(convert_uchar)(format == FORMAT_Q8 ? steps | (rounded & BF16_SIGN) >> (svec)8
                                                   : LARGER(steps, least));
}
