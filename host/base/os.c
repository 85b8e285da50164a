/* What is the same on every system. The rest is in posix/ and windows/. */
#include "base/os.h"

#include <errno.h>
#include <string.h>

talweg_status tw_system_failure(const char *action)
{
    if (errno == ENOMEM)
        return TW_OUT_OF_MEMORY();
    return TW_FAIL(TALWEG_IO_ERROR, "cannot %s: %s", action, strerror(errno));
}

size_t tw_folder_length(const char *path)
{
    size_t length = strlen(path);
    while (length > 0 && !strchr(TW_SEPARATORS, path[length - 1]))
        length--;
    return length;
}
