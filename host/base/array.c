#include "base/array.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

talweg_status tw_make_room(void *array, size_t count, size_t item_size)
{
    if (count & (count - 1))
        return TALWEG_OK;
    void *items;
    memcpy(&items, array, sizeof items);
    items = realloc(items, (count ? 2 * count : 1) * item_size);
    if (!items)
        return TW_OUT_OF_MEMORY();
    memcpy(array, &items, sizeof items);
    return TALWEG_OK;
}
