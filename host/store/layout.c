#include "store/layout.h"

enum {
    /* For pending codes. OpenCL promises 32 KiB, and the plan and a driver's sums take the rest. */
    LOCAL_BYTES = 24576,
    PENDING_BYTES = 2,
    SPARSE_TILES = 4 /* to a dense one, since a sparse gradient is short */
};

tw_profile tw_profile_for(const tw_layout *layout, tw_profile profile)
{
    if (layout->sparse)
        profile.vectors = tw_divide_up(profile.vectors, SPARSE_TILES);
    const size_t pending_codes = tw_count_bits(tw_pending_roles(layout, profile));
    if (pending_codes == 0)
        return profile;
    while (profile.vectors > 1 &&
           pending_codes * PENDING_BYTES * tw_tile_size(profile) > LOCAL_BYTES)
        profile.vectors /= 2;
    /* Without a group to share a block, one vector holds it. */
    if (profile.group_size * profile.width < TW_MAX_BLOCK ||
        pending_codes * PENDING_BYTES * tw_tile_size(profile) > LOCAL_BYTES)
        profile.width = TW_MAX_BLOCK;
    return profile;
}
