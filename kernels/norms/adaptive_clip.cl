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
    /* A first gradient has no past, and a spike in it would stay in Adam's state for thousands of
     * steps. So it is clipped to the customary norm of 1, which at worst wastes this one step. The
     * average starts from its true norm, and if that was a spike, the second norm shows it. */
    if (history->count == 0) {
        history->average = norm;
        history->count = 1;
        return norm > 1 ? 1 / norm : 1;
    }
    const float clipped = fmin(norm, ratio * history->average);
    if (history->count == 1)
        history->average = fmin(history->average, ratio * norm);
    /* Norms change fastest at the start, so the average favours the latest ones there. Its decay
     * then rises to 0.99. */
    const float share = 3.0F / (history->count + 3);
    history->average += share * (clipped - history->average);
    history->count = min(history->count + 1, (uint)MOST_CLIP_STEPS);
    return clipped < norm ? clipped / norm : 1;
}
