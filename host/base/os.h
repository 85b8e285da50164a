/* All that Talweg asks of the operating system: locks, the C locale, and files. */
#ifndef TW_BASE_OS_H
#define TW_BASE_OS_H

#include <pthread.h>
#include <stdio.h>

#include "base/error.h"

typedef pthread_mutex_t tw_mutex;
#define TW_UNLOCKED PTHREAD_MUTEX_INITIALIZER

void tw_lock(tw_mutex *mutex);
void tw_unlock(tw_mutex *mutex);

/* strtod, and snprintf with "%.*g", both in the C locale whatever the caller's is. */
double tw_parse_number(const char *text, const char **end);
void tw_print_number(char *out, size_t size, int digits, double value);

/* Fails with "cannot ACTION: " and errno's text. */
talweg_status tw_system_failure(const char *action);

bool tw_is_folder(const char *path);
/* True for a broken link too. */
bool tw_exists(const char *path);

typedef struct {
    int descriptor;
    uint64_t size;
} tw_file;

/* Opens a regular file for reading. It leaves `file` ready to close, even if it fails. */
talweg_status tw_file_open(tw_file *file, const char *path);
talweg_status tw_file_read(tw_file file, uint64_t offset, void *data, size_t bytes);
void tw_file_close(tw_file file);

typedef talweg_status tw_fill_file(FILE *stream, void *context);

/* At every moment, and after a power cut, `path` is the old file or the new one: `fill` writes
 * PATH.talweg-partial, which is renamed once it is on the disk. A symbolic link is followed,
 * permissions are kept, and writers of one path take turns. */
talweg_status tw_replace_file(const char *path, tw_fill_file *fill, void *context);

#endif
