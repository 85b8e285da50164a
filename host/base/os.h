/* All that Talweg asks of the operating system: locks, threads, pages, the C locale, and files.
 * Paths are bytes on POSIX systems, and UTF-8 on Windows. */
#ifndef TW_BASE_OS_H
#define TW_BASE_OS_H

#include <stdio.h>

#include "base/error.h"

#ifdef _WIN32
/* An SRWLOCK, without the macros that windows.h would bring into every file. */
typedef struct {
    void *state;
} tw_mutex;
/* clang-format off */
#define TW_UNLOCKED {NULL}
/* clang-format on */
#define TW_SEPARATORS "/\\:"
#else
#include <pthread.h>
typedef pthread_mutex_t tw_mutex;
#define TW_UNLOCKED PTHREAD_MUTEX_INITIALIZER
#define TW_SEPARATORS "/"
#endif

void tw_lock(tw_mutex *mutex);
void tw_unlock(tw_mutex *mutex);

typedef void tw_task(void *context);

/* Runs `task` here and on a new thread, and waits for both. One run must be able to do all of the
 * work, since the system may have no thread to give. */
void tw_run_on_two_threads(tw_task *task, void *context);

/* The cores that this thread may run on, or 0 on a system where Talweg pins no threads. */
size_t tw_pinnable_cores(void);
/* For `threads` threads to call together, once in a process. Each is pinned to another of the cores
 * that they may use, if there are just that many. None is pinned unless all call within a second.
 */
void tw_pin_with_peers(size_t threads);
/* Keeps the thread that is pinned to the caller's core from preempting the caller when it wakes.
 * It then starts once the caller waits, and the pinned threads on other cores start at once. */
void tw_keep_core(void);
/* For spinning threads. They do nothing on a system where Talweg pins none, and give 0. */
void tw_pause(void); /* leaves a shared core to its other thread */
void tw_yield(void);
int tw_current_core(void);
uint64_t tw_nanoseconds(void);

/* A hint, for memory that is yet to be touched. */
void tw_prefer_huge_pages(void *data, size_t bytes);
/* Maps the pages at its ends, which no huge page covers. Kernels would fault twice on each of them,
 * to read and then to write, and the second fault interrupts every core. */
void tw_map_small_pages(void *data, size_t bytes);

/* strtod, and snprintf with "%.*g", both in the C locale whatever the caller's is. */
double tw_parse_number(const char *text, const char **end);
void tw_print_number(char *out, size_t size, int digits, double value);

/* Fails with "cannot ACTION: " and errno's text. */
talweg_status tw_system_failure(const char *action);

/* Failures that every system words alike. */
#define TW_NOT_A_FILE(is_folder)                                                                   \
    TW_FAIL(TALWEG_IO_ERROR, "this is a %s; give the name of a file",                              \
            (is_folder) ? "folder" : "device, pipe or socket")
#define TW_NO_FILE_NAME() TW_FAIL(TALWEG_INVALID, "the path has no file name; add one")
#define TW_TRUNCATED() TW_FAIL(TALWEG_BAD_FILE, "the file was truncated while it was being read")

/* NULL if the variable is not set. The text lasts until this thread's next call. */
const char *tw_path_from_environment(const char *variable);
/* The bytes before the file's name. */
size_t tw_folder_length(const char *path);
/* Whether the path begins at a root or names a drive, and so cannot be appended to a folder's. */
bool tw_is_rooted(const char *path);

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

/* A hint that the disk can start on what has been written so far. It does not wait for the disk. */
void tw_start_writing_back(FILE *stream);

#define TW_PARTIAL_SUFFIX ".talweg-partial"

typedef talweg_status tw_fill_file(FILE *stream, void *context);

/* At every moment, and after a power cut, `path` is the old file or the new one: `fill` writes
 * PATH.talweg-partial, which is renamed once it is on the disk. A symbolic link is followed,
 * permissions are kept, and writers of one path take turns. */
talweg_status tw_replace_file(const char *path, tw_fill_file *fill, void *context);

#endif
