/* fp32, as it is. */
#ifndef TW_FORMATS_F32_H
#define TW_FORMATS_F32_H

#include "formats/coding.h"

#ifdef __OPENCL_VERSION__
INLINE vec tw_f32_load(tw_address at)
{
    return as_vec(tw_load_32(at));
}

INLINE void tw_f32_store(tw_address at, vec x, uvec noise)
{
    tw_store_32(at, as_uvec(x));
}
#else
static inline void tw_f32_encode(tw_coded out, const float *values)
{
    memcpy(out.codes, values, out.count * sizeof *values);
}

static inline void tw_f32_decode(float *values, tw_coded in)
{
    memcpy(values, in.codes, in.count * sizeof *values);
}
#endif

#endif
