/* Regions: buffers that each span a part of the host's address space, with all the arrays in it and
 * the gaps between them. A launch takes few buffers, so a thousand arrays would otherwise cost a
 * thousand buffers and many launches. Regions last, so that a steady step creates no buffer. */
#ifndef TW_STORE_REGION_H
#define TW_STORE_REGION_H

#include "device/buffer.h"

typedef struct {
    struct tw_region *list;
    size_t count;
} tw_regions;

/* Where an array lies in a region. The buffer is NULL unless the device is coherent, and a region
 * is large enough. */
talweg_status tw_find_region(talweg_view *out, tw_regions *regions, const talweg_device *device,
                             char *data, size_t bytes, size_t element_size);
void tw_release_regions(tw_regions *regions);

#endif
