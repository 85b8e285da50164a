/* How Muon's rate follows the shape of a matrix. */
#pragma once

#include "common/vector.cl"

/* The factor on the rate. `adjustment` is the option adjust_lr_fn. */
INLINE float tw_rate_of_shape(int adjustment, float rows, float columns)
{
    enum {
        ORIGINAL,
        MATCH_RMS_ADAMW,
        NONE,
        SPECTRAL_UNCLAMPED
    };
    switch (adjustment) {
    case ORIGINAL:
        return sqrt(fmax(rows / columns, 1));
    case MATCH_RMS_ADAMW:
        return 0.2F * sqrt(fmax(rows, columns));
    case SPECTRAL_UNCLAMPED:
        return sqrt(rows / columns);
    default:
        return 1;
    }
}
