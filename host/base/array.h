/* Arrays that grow by doubling. Their capacity is implied by their count. */
#ifndef TW_BASE_ARRAY_H
#define TW_BASE_ARRAY_H

#include <talweg/talweg.h>

/* `array` is the address of the pointer. */
talweg_status tw_make_room(void *array, size_t count, size_t item_size);

/* Makes array[count] valid. */
#define TW_MAKE_ROOM(array, count) tw_make_room(&(array), count, sizeof(__typeof__(*(array))))

#endif
