/* bfloat16: the high half of an fp32. The low half can be kept beside it, as its master. */
#ifndef TW_FORMATS_BF16_H
#define TW_FORMATS_BF16_H

#include "formats/coding.h"

#ifdef __OPENCL_VERSION__
#if PAIRED
typedef union {
    uvec whole;
    PASTE(uint, HALF_WIDTH) halves[2];
} tw_even_and_odd;

INLINE vec tw_from_bf16(svec bits)
{
    tw_even_and_odd x;
    x.halves[0] = PASTE(as_uint, HALF_WIDTH)(bits) << 16;
    x.halves[1] = PASTE(as_uint, HALF_WIDTH)(bits) & 0xFFFF0000;
    return as_vec(x.whole);
}

INLINE svec tw_high_half(uvec bits)
{
    const tw_even_and_odd x = {bits};
    return WIDE(as_ushort)(x.halves[0] >> 16 | (x.halves[1] & 0xFFFF0000));
}
#elif HAS_CACHE_HINTS && WIDTH == 16 && !SPLITS_VECTORS
/* One shuffle each, where a conversion and a shift would be two instructions. */
#define EACH_FOUR(f, k) f(k), f(k + 1), f(k + 2), f(k + 3)
#define EACH_LANE(f) EACH_FOUR(f, 0), EACH_FOUR(f, 4), EACH_FOUR(f, 8), EACH_FOUR(f, 12)
#define OVER_ZERO(k) 16, k

INLINE vec tw_from_bf16(svec bits)
{
    return as_vec(__builtin_shufflevector(bits, (svec)0, EACH_LANE(OVER_ZERO)));
}

INLINE svec tw_high_half(uvec bits)
{
    typedef ushort halves __attribute__((ext_vector_type(32)));
    return __builtin_astype(bits, halves).odd;
}
#elif defined __NV_CL_C_VERSION && WIDTH == 4
/* NVIDIA holds two bf16s in a register, which a shift and a mask take apart. */
INLINE vec tw_from_bf16(svec bits)
{
    const uint2 pairs = as_uint2(bits);
    return as_vec((uvec)(pairs.x << 16, pairs.x & 0xFFFF0000, pairs.y << 16, pairs.y & 0xFFFF0000));
}

INLINE svec tw_high_half(uvec bits)
{
    return as_ushort4(
        (uint2)(bits.x >> 16 | (bits.y & 0xFFFF0000), bits.z >> 16 | (bits.w & 0xFFFF0000)));
}
#else
INLINE vec tw_from_bf16(svec bits)
{
    return as_vec(WIDE(convert_uint)(bits) << 16);
}

INLINE svec tw_high_half(uvec bits)
{
    return WIDE(convert_ushort)(bits >> 16);
}
#endif

/* Ties go away from zero, so that what is dropped fits in 16 signed bits. */
INLINE svec tw_to_bf16(vec x)
{
    return tw_high_half(as_uvec(x) + 0x8000);
}

INLINE svec tw_to_bf16_randomly(vec x, uvec noise)
{
    return tw_high_half(as_uvec(x) + (noise >> 16));
}

INLINE svec tw_low_half(vec x)
{
    return tw_high_half(as_uvec(x) << 16);
}

INLINE vec tw_join_halves(vec high, svec low)
{
    const vec whole = as_vec(as_ivec(high) + (as_ivec(tw_from_bf16(low)) >> 16));
    /* A caller who overwrites the high half leaves a stale low half, which must not turn 0 or
     * infinity into something else. */
    return (high != 0) & tw_is_finite(high) ? whole : high;
}

INLINE vec tw_bf16_load(tw_address at)
{
    return tw_from_bf16(tw_load_16(at));
}

INLINE void tw_bf16_store(tw_address at, vec x, uvec noise)
{
    tw_store_16(at, tw_to_bf16_randomly(x, noise));
}
#else
static inline float tw_from_bf16(uint16_t code)
{
    return tw_float_of((uint32_t)code << 16);
}

static inline uint16_t tw_to_bf16(float value)
{
    const uint32_t bits = tw_bits_of(value);
    return isnan(value) ? bits >> 16 | 0x40 : tw_shift_to_even(bits, 16);
}

static inline void tw_bf16_encode(tw_coded out, const float *values)
{
    for (size_t i = 0; i < out.count; i++)
        ((uint16_t *)out.codes)[i] = tw_to_bf16(values[i]);
}

static inline void tw_bf16_decode(float *values, tw_coded in)
{
    for (size_t i = 0; i < in.count; i++)
        values[i] = tw_from_bf16(((const uint16_t *)in.codes)[i]);
}
#endif

#endif
