/* Clips a tensor's gradient to a multiple of the running average of its own clipped norm. This is
 * AdaGC (Wang et al., 2025, arXiv 2502.11034), with a start that needs no global norm. */
#pragma once

#include "common/tables.h"
#include "common/vector.cl"

/* The factor for a gradient of this norm. It is NaN for a gradient that is not finite, so that the
 * guard holds back all of the tensor: its other elements may be of any size. */
INLINE float tw_clip_adaptively(tw_clip_history *history, float norm, float ratio)
{
    if (!isfinite(norm))
        return NAN;
    /* An average that had fallen to 0 could never grow again. */
    if (norm < FLT_MIN)
        return 1;
    const float clipped = history->count > 0 ? fmin(norm, ratio * history->average) : norm;
    /* Nothing limited the first norm. If it was a spike, the second shows it. */
    if (history->count == 1)
        history->average = fmin(history->average, ratio * norm);
    /* Norms change fastest at the start, so the average favours the latest ones there. Its decay
     * then rises to 0.99. */
    const float share = 3.0F / (history->count + 3);
    history->average += share * (clipped - history->average);
    history->count = min(history->count + 1, (uint)MOST_CLIP_STEPS);
    return clipped < norm ? clipped / norm : 1;
}
