/* Failures that the operating system reports. */
#ifndef TW_CHECKPOINT_SYSTEM_H
#define TW_CHECKPOINT_SYSTEM_H

#include <errno.h>
#include <string.h>

#include "base/error.h"

/* "cannot ACTION: " and errno's text. */
static inline talweg_status tw_system_failure(const char *action)
{
    if (errno == ENOMEM)
        return TW_OUT_OF_MEMORY();
    return TW_FAIL(TALWEG_IO_ERROR, "cannot %s: %s", action, strerror(errno));
}

/* Puts the file's name before a failure's message. */
static inline talweg_status tw_about_file(const char *path, talweg_status status)
{
    return status == TALWEG_OK ? status : TW_FAIL(status, "%s: %s", path, talweg_last_error());
}

#endif
