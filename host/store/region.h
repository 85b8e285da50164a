/* Regions: buffers that each span many arrays in host memory, and the gaps between them. A launch
 * takes few buffers, so a thousand arrays would else cost a thousand buffers and many launches. */
#ifndef TW_STORE_REGION_H
#define TW_STORE_REGION_H

#include "device/buffer.h"

typedef struct {
    char *data;
    size_t bytes, element_size;
    talweg_view *view; /* gets its place in a region; the one at offset 0 owns that */
} tw_host_array;

/* Whether the driver leaves the gaps alone: one that keeps a copy of a buffer would not. */
talweg_status tw_allows_regions(bool *out, talweg_device *device);

/* The arrays are disjoint, in the order of their addresses, and each fits in a buffer. */
talweg_status tw_open_regions(const talweg_device *device, const tw_host_array *arrays,
                              size_t count);

#endif
