/* Text that grows as it is printed to. It starts zeroed. */
#ifndef TW_BASE_TEXT_H
#define TW_BASE_TEXT_H

#include "base/error.h"

typedef struct {
    char *data;
    size_t length, capacity;
    bool failed; /* for want of memory, which tw_text_finish reports */
} tw_text;

void tw_print(tw_text *text, const char *format, ...) TW_PRINTF(2);
/* On success the caller frees `text->data`. */
talweg_status tw_text_finish(tw_text *text);

#endif
