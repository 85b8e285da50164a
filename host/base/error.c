#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[TW_MESSAGE_SIZE];

const char *talweg_last_error(void)
{
    return message;
}

void tw_set_error(const char *format, ...)
{
    char draft[TW_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(draft, sizeof draft, format, arguments);
    va_end(arguments);
    memcpy(message, draft, strlen(draft) + 1);
}

void tw_append_error(const char *format, ...)
{
    const size_t length = strlen(message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + length, sizeof message - length, format, arguments);
    va_end(arguments);
}

talweg_status tw_about(talweg_status status, const char *format, ...)
{
    if (status == TALWEG_OK)
        return status;
    char subject[TW_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(subject, sizeof subject, format, arguments);
    va_end(arguments);
    return TW_FAIL(status, "%s: %s", subject, message);
}
