/* What a format's coding is written against. This file is C and OpenCL C at once. */
#ifndef TW_FORMATS_CODING_H
#define TW_FORMATS_CODING_H

#include "common/tables.h"

#define FORMAT_BLOCK 16
#define STRETCH 1024 /* elements */

#ifdef __OPENCL_VERSION__
#include "common/vector.cl"

/* Where one vector lies. A format stores with `noise`, whose random bits are at the top, so that it
 * rounds up as often as the value deserves. */
typedef struct {
    global uchar *buffer;
    ulong element;
    ulong capacity; /* the elements in the buffer, after whose codes the side data begins */
    uint lanes;     /* that may be touched, if it is unaligned */
    bool unaligned, nonnegative, completes;
    uint bits;
    uint key; /* for the random bits of its block; the next block has the next key */
    local ushort *pending_code;
    bool is_staged; /* see step/stretches.cl */
    svec *stage;
} tw_address;

INLINE uvec tw_load_32(tw_address at)
{
    return tw_load_uint((global uint *)at.buffer + at.element, at.unaligned, at.lanes);
}

INLINE void tw_store_32(tw_address at, uvec bits)
{
    tw_store_uint((global uint *)at.buffer + at.element, at.unaligned, at.lanes, bits);
}

INLINE svec tw_load_16(tw_address at)
{
    return tw_load_ushort((global ushort *)at.buffer + at.element, at.unaligned, at.lanes);
}

INLINE void tw_store_16(tw_address at, svec bits)
{
    tw_store_ushort((global ushort *)at.buffer + at.element, at.unaligned, at.lanes, bits);
}
#else
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#define SIGN_BIT 0x80000000U
#define INFINITY_BITS 0x7F800000U

/* Elements in the host's memory. It encodes them to the nearest. */
typedef struct {
    void *codes, *side;
    size_t count;
    unsigned bits;
    bool nonnegative;
} tw_coded;

static inline uint32_t tw_bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float tw_float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t tw_shift_to_even(uint32_t bits, unsigned shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}
#endif

#endif
