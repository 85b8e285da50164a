#define _GNU_SOURCE /* madvise, sync_file_range */
#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

void tw_lock(tw_mutex *mutex)
{
    pthread_mutex_lock(mutex);
}

void tw_unlock(tw_mutex *mutex)
{
    pthread_mutex_unlock(mutex);
}

typedef struct {
    tw_task *run;
    void *context;
} helper;

static void *run_helper(void *context)
{
    const helper *job = context;
    job->run(job->context);
    return NULL;
}

void tw_run_on_two_threads(tw_task *task, void *context)
{
    /* The new thread inherits this mask, so the caller's handlers never run on it. */
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    helper job = {task, context};
    pthread_t thread;
    const bool has_help = pthread_create(&thread, NULL, run_helper, &job) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    task(context);
    if (has_help)
        pthread_join(thread, NULL);
}

void tw_map_small_pages(void *data, size_t bytes)
{
#ifdef MADV_POPULATE_WRITE
    const size_t huge = 2 << 20, head = -(uintptr_t)data % huge;
    const size_t tail = bytes > head ? (bytes - head) % huge : 0;
    madvise(data, bytes < head ? bytes : head, MADV_POPULATE_WRITE);
    madvise((char *)data + bytes - tail, tail, MADV_POPULATE_WRITE);
#else
    (void)data, (void)bytes;
#endif
}

void tw_prefer_huge_pages(void *data, size_t bytes)
{
#ifdef MADV_HUGEPAGE
    const size_t before = (uintptr_t)data % sysconf(_SC_PAGESIZE);
    madvise((char *)data - before, before + bytes, MADV_HUGEPAGE);
#else
    (void)data, (void)bytes;
#endif
}

static locale_t c_locale;
static pthread_once_t c_locale_once = PTHREAD_ONCE_INIT;

static void create_c_locale(void)
{
    c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

/* Switches this thread alone, and returns the locale to go back to. */
static locale_t enter_c_locale(void)
{
    pthread_once(&c_locale_once, create_c_locale);
    return uselocale(c_locale);
}

double tw_parse_number(const char *text, const char **end)
{
    const locale_t callers = enter_c_locale();
    char *stop;
    const double value = strtod(text, &stop);
    uselocale(callers);
    if (end)
        *end = stop;
    return value;
}

void tw_print_number(char *out, size_t size, int digits, double value)
{
    const locale_t callers = enter_c_locale();
    snprintf(out, size, "%.*g", digits, value);
    uselocale(callers);
}

const char *tw_path_from_environment(const char *variable)
{
    return getenv(variable);
}

bool tw_is_rooted(const char *path)
{
    return *path == '/';
}

bool tw_is_folder(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

bool tw_exists(const char *path)
{
    struct stat about;
    return lstat(path, &about) == 0;
}

talweg_status tw_file_open(tw_file *file, const char *path)
{
    /* Without O_NONBLOCK, opening a pipe would wait for its writer. */
    *file = (tw_file){open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
    if (file->descriptor < 0)
        return tw_system_failure("open");
    struct stat about;
    if (fstat(file->descriptor, &about) != 0)
        return tw_system_failure("look it up");
    file->size = about.st_size;
    return S_ISREG(about.st_mode) ? TALWEG_OK : TW_NOT_A_FILE(S_ISDIR(about.st_mode));
}

talweg_status tw_file_read(tw_file file, uint64_t offset, void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t got =
            pread(file.descriptor, (char *)data + done, bytes - done, offset + done);
        if (got == 0)
            return TW_TRUNCATED();
        if (got < 0 && errno != EINTR)
            return tw_system_failure("read");
        done += got > 0 ? got : 0;
    }
    return TALWEG_OK;
}

void tw_file_close(tw_file file)
{
    if (file.descriptor >= 0)
        close(file.descriptor);
}

void tw_start_writing_back(FILE *stream)
{
#ifdef SYNC_FILE_RANGE_WRITE
    sync_file_range(fileno(stream), 0, 0, SYNC_FILE_RANGE_WRITE);
#else
    (void)stream;
#endif
}
