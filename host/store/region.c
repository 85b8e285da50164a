#include "store/region.h"

#include <string.h>

/* OpenCL promises nothing here. PoCL's drivers for the CPU hand a kernel the pointer itself, but
 * its remote driver copies, so a write must also be seen to arrive without a read. */
talweg_status tw_allows_regions(bool *out, talweg_device *device)
{
    *out = false;
    if (strcmp(device->info.platform, "Portable Computing Language") != 0)
        return TALWEG_OK;
    uint8_t bytes[] = {1, 1};
    cl_mem buffer;
    TW_TRY(tw_create_memory(&buffer, device, CL_MEM_USE_HOST_PTR, 1, &bytes[1]));
    const talweg_status cleared = tw_clear_bytes(device, buffer, 0, 1);
    const talweg_status finished = tw_finish(device);
    *out = bytes[1] == 0;
    tw_release_memory(buffer);
    return cleared != TALWEG_OK ? cleared : finished;
}

static size_t distance(const tw_host_array *first, const tw_host_array *array)
{
    return (uintptr_t)array->data - (uintptr_t)first->data;
}

/* A view's offset is in elements. */
static bool can_join(const talweg_device *device, const tw_host_array *first,
                     const tw_host_array *array)
{
    return distance(first, array) % array->element_size == 0 &&
           distance(first, array) + array->bytes <= device->info.max_allocation;
}

static talweg_status open_region(const talweg_device *device, const tw_host_array *first,
                                 const tw_host_array *last)
{
    cl_mem region;
    TW_TRY(tw_create_memory(&region, device, CL_MEM_USE_HOST_PTR,
                            distance(first, last) + last->bytes, first->data));
    for (const tw_host_array *array = first; array <= last; array++)
        *array->view = (talweg_view){region, distance(first, array) / array->element_size};
    return TALWEG_OK;
}

talweg_status tw_open_regions(const talweg_device *device, const tw_host_array *arrays,
                              size_t count)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        for (end = first + 1; end < count && can_join(device, &arrays[first], &arrays[end]);)
            end++;
        TW_TRY(open_region(device, &arrays[first], &arrays[end - 1]));
    }
    return TALWEG_OK;
}
