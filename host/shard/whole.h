/* A whole role in host memory, to and from the ranks' shares. All of these are collective, and take
 * a NULL team too. */
#ifndef TW_SHARD_WHOLE_H
#define TW_SHARD_WHOLE_H

#include "shard/team.h"
#include "store/share.h"

/* Every rank gets them. `count` is at most TW_SCRATCH_ELEMENTS. */
talweg_status tw_collect_codes(tw_team *team, const talweg_tensor *tensor, unsigned role,
                               size_t first, size_t count, void *codes, void *side);
talweg_status tw_collect_values(tw_team *team, const talweg_tensor *tensor, unsigned role,
                                float *values);

/* Only rank 0's `values` are read. */
talweg_status tw_spread_values(tw_team *team, const talweg_tensor *tensor, unsigned role,
                               const float *values);
/* From rank 0's `unshared`, bit for bit. */
talweg_status tw_spread_codes(tw_team *team, const talweg_tensor *tensor, unsigned role,
                              const talweg_tensor *unshared);

#endif
