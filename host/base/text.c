#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void tw_print(tw_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const size_t needed = text->length + vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    if (needed > text->capacity && !text->failed) {
        text->capacity = 2 * needed + 256;
        char *data = realloc(text->data, text->capacity);
        text->failed = !data;
        text->data = data ? data : text->data;
    }
    if (text->failed)
        return;
    va_start(arguments, format);
    text->length += vsnprintf(text->data + text->length, needed - text->length, format, arguments);
    va_end(arguments);
}

talweg_status tw_text_finish(tw_text *text)
{
    tw_print(text, "%s", "");
    if (!text->failed)
        return TALWEG_OK;
    free(text->data);
    return TW_OUT_OF_MEMORY();
}
