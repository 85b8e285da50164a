#include "store/region.h"

#include <stdlib.h>

#include "base/array.h"

enum {
    PAGE = 4096
};

typedef struct tw_region {
    char *base;
    cl_mem buffer;
} region;

/* Regions begin every half of their size, so an array of up to that half lies wholly in one. A
 * view's offset is in elements, so an array at an odd address has a region at an odd address. */
talweg_status tw_find_region(talweg_view *out, tw_regions *regions, const talweg_device *device,
                             char *data, size_t bytes, size_t element_size)
{
    const size_t half = device->info.max_allocation / 2 / PAGE * PAGE;
    *out = (talweg_view){NULL, ((uintptr_t)data - PAGE) % half / element_size};
    if (!device->is_coherent || bytes > half) {
        out->offset = 0;
        return TALWEG_OK;
    }
    char *base = data - out->offset * element_size;
    size_t index = 0;
    while (index < regions->count && regions->list[index].base != base)
        index++;
    if (index == regions->count) {
        TW_TRY(TW_MAKE_ROOM(regions->list, regions->count));
        TW_TRY(tw_create_memory(&out->buffer, device, CL_MEM_USE_HOST_PTR, 2 * half, base));
        regions->list[regions->count++] = (region){base, out->buffer};
    }
    out->buffer = regions->list[index].buffer;
    return TALWEG_OK;
}

void tw_release_regions(tw_regions *regions)
{
    for (size_t i = 0; i < regions->count; i++)
        tw_release_memory(regions->list[i].buffer);
    free(regions->list);
}
