/* IEEE half precision, with no need of an OpenCL extension. */
#ifndef TW_FORMATS_F16_H
#define TW_FORMATS_F16_H

#include "formats/coding.h"

#ifdef __OPENCL_VERSION__
INLINE vec tw_from_f16(svec bits)
{
    return WIDE(vload_half)(0, (const half *)&bits);
}

INLINE svec tw_to_f16(vec x)
{
    svec bits;
    WIDE(vstore_half)(x, 0, (half *)&bits);
    return bits;
}

INLINE svec tw_to_f16_randomly(vec x, uvec noise)
{
    /* Adding the smallest normal gives a subnormal the same 13 bits to drop as any other value. */
    const uvec sign = as_uvec(x) & ~MAGNITUDE;
    const vec size = as_vec(as_uvec(x) ^ sign);
    const vec lift = size < 0x1p-14F ? (vec)0x1p-14F : (vec)0;
    const vec rounded = as_vec((as_uvec(size + lift) + (noise >> 19)) & ~0x1FFFU) - lift;
    return tw_to_f16(as_vec(as_uvec(rounded) | sign));
}

INLINE vec tw_f16_load(tw_address at)
{
    return tw_from_f16(tw_load_16(at));
}

INLINE void tw_f16_store(tw_address at, vec x, uvec noise)
{
    tw_store_16(at, tw_to_f16_randomly(x, noise));
}
#else
static inline float tw_from_f16(uint16_t code)
{
    const uint32_t sign = (uint32_t)code << 16 & SIGN_BIT, size = code & 0x7FFFU;
    if (size >= 0x7C00)
        return tw_float_of(sign | INFINITY_BITS | size << 13);
    if (size < 0x400)
        return tw_float_of(sign | tw_bits_of((float)size * 0x1p-24F));
    return tw_float_of(sign | ((size << 13) + ((127U - 15) << 23)));
}

static inline uint16_t tw_to_f16(float value)
{
    const uint16_t sign = tw_bits_of(value) >> 16 & 0x8000;
    const float size = fabsf(value);
    if (!(size < 65520))
        return sign | (isnan(size) ? 0x7E00 : 0x7C00);
    if (size < 0x1p-14F)
        return sign | (uint16_t)lrintf(size * 0x1p24F);
    return sign | tw_shift_to_even(tw_bits_of(size) - ((127U - 15) << 23), 13);
}

static inline void tw_f16_encode(tw_coded out, const float *values)
{
    for (size_t i = 0; i < out.count; i++)
        ((uint16_t *)out.codes)[i] = tw_to_f16(values[i]);
}

static inline void tw_f16_decode(float *values, tw_coded in)
{
    for (size_t i = 0; i < in.count; i++)
        values[i] = tw_from_f16(((const uint16_t *)in.codes)[i]);
}
#endif

#endif
