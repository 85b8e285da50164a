#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

void tw_lock(tw_mutex *mutex)
{
    pthread_mutex_lock(mutex);
}

void tw_unlock(tw_mutex *mutex)
{
    pthread_mutex_unlock(mutex);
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

talweg_status tw_system_failure(const char *action)
{
    if (errno == ENOMEM)
        return TW_OUT_OF_MEMORY();
    return TW_FAIL(TALWEG_IO_ERROR, "cannot %s: %s", action, strerror(errno));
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

static talweg_status check_regular(const struct stat *about)
{
    if (S_ISREG(about->st_mode))
        return TALWEG_OK;
    return TW_FAIL(TALWEG_IO_ERROR, "this is a %s; give the name of a file",
                   S_ISDIR(about->st_mode) ? "folder" : "device, pipe or socket");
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
    return check_regular(&about);
}

talweg_status tw_file_read(tw_file file, uint64_t offset, void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t got =
            pread(file.descriptor, (char *)data + done, bytes - done, offset + done);
        if (got == 0)
            return TW_FAIL(TALWEG_BAD_FILE, "the file was truncated while it was being read");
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

#define PARTIAL_SUFFIX ".talweg-partial"

enum {
    MAX_LINKS = 40,
    PERMISSIONS = 0777
};

typedef struct {
    int folder;
    char name[PATH_MAX];
    char partial[PATH_MAX + sizeof PARTIAL_SUFFIX];
    bool exists;
    struct stat old;
} target;

/* Moves to the folder of `path`, from the one that the target is in so far. */
static talweg_status enter_folder(target *at, char *path)
{
    char *slash = strrchr(path, '/');
    char *name = slash ? slash + 1 : path;
    if (!*name)
        return TW_FAIL(TALWEG_INVALID, "the path has no file name; add one");
    memcpy(at->name, name, strlen(name) + 1);
    *name = '\0';
    const int folder = openat(at->folder, slash ? path : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return tw_system_failure("open its folder");
    if (at->folder >= 0)
        close(at->folder);
    at->folder = folder;
    return TALWEG_OK;
}

/* Not realpath, since a link may lead to a file that is yet to be made. */
static talweg_status follow_links(target *at, const char *path)
{
    char next[PATH_MAX];
    if (snprintf(next, sizeof next, "%s", path) >= (int)sizeof next)
        return TW_FAIL(TALWEG_INVALID, "the path is longer than %d bytes", PATH_MAX - 1);
    for (int links = 0; links < MAX_LINKS; links++) {
        TW_TRY(enter_folder(at, next));
        at->exists = fstatat(at->folder, at->name, &at->old, AT_SYMLINK_NOFOLLOW) == 0;
        if (!at->exists)
            return errno == ENOENT ? TALWEG_OK : tw_system_failure("look it up");
        if (!S_ISLNK(at->old.st_mode))
            return TALWEG_OK;
        const ssize_t length = readlinkat(at->folder, at->name, next, sizeof next - 1);
        if (length < 0)
            return tw_system_failure("follow the link");
        next[length] = '\0';
    }
    errno = ELOOP;
    return tw_system_failure("follow the link");
}

static talweg_status find_target(target *at, const char *path)
{
    TW_TRY(follow_links(at, path));
    snprintf(at->partial, sizeof at->partial, "%s" PARTIAL_SUFFIX, at->name);
    if (at->exists)
        TW_TRY(check_regular(&at->old));
    /* Renaming would replace even a file that its owner has protected. */
    if (at->exists && faccessat(at->folder, at->name, W_OK, AT_EACCESS) != 0)
        return tw_system_failure("replace it");
    return TALWEG_OK;
}

static talweg_status partial_failure(const target *at, const char *verb)
{
    const int cause = errno;
    char action[sizeof at->partial + 16];
    snprintf(action, sizeof action, "%s %s", verb, at->partial);
    errno = cause;
    return tw_system_failure(action);
}

/* Whoever held the lock before may have renamed or removed the file meanwhile. */
static talweg_status lock_partial(bool *still_there, const target *at, int file)
{
    /* Clusters often mount their file systems without locks, and must still be able to save. */
    while (flock(file, LOCK_EX) != 0 && errno != ENOSYS && errno != ENOLCK && errno != ENOTSUP)
        if (errno != EINTR)
            return partial_failure(at, "lock");
    struct stat held, named;
    if (fstat(file, &held) != 0)
        return partial_failure(at, "look up");
    const bool exists = fstatat(at->folder, at->partial, &named, AT_SYMLINK_NOFOLLOW) == 0;
    if (!exists && errno != ENOENT)
        return partial_failure(at, "look up");
    *still_there = exists && held.st_dev == named.st_dev && held.st_ino == named.st_ino;
    return TALWEG_OK;
}

/* Waits for another writer to finish. If its file is still there then, that writer was killed. */
static talweg_status clear_the_way(const target *at)
{
    const int file = openat(at->folder, at->partial, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0)
        return errno == ENOENT ? TALWEG_OK : partial_failure(at, "remove");
    bool abandoned = false;
    talweg_status status = lock_partial(&abandoned, at, file);
    if (abandoned && unlinkat(at->folder, at->partial, 0) != 0)
        status = partial_failure(at, "remove");
    flock(file, LOCK_UN);
    close(file);
    return status;
}

static talweg_status create_partial(int *out, const target *at)
{
    for (;;) {
        *out = openat(at->folder, at->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                      at->exists ? 0600 : 0666);
        if (*out < 0) {
            TW_TRY(errno == EEXIST ? clear_the_way(at) : partial_failure(at, "create"));
            continue;
        }
        bool ours = false;
        const talweg_status status = lock_partial(&ours, at, *out);
        if (ours)
            return TALWEG_OK;
        close(*out);
        TW_TRY(status);
    }
}

/* Only root can give a file away, and some file systems have no modes: neither stops a save. */
static void copy_permissions(int file, const struct stat *old)
{
    const bool same_group =
        fchown(file, old->st_uid, old->st_gid) == 0 || fchown(file, -1, old->st_gid) == 0;
    fchmod(file, old->st_mode & PERMISSIONS & (same_group ? ~0U : ~(mode_t)S_IRWXG));
}

static talweg_status complete(const target *at, FILE *stream, tw_fill_file *fill, void *context)
{
    if (at->exists)
        copy_permissions(fileno(stream), &at->old);
    TW_TRY(fill(stream, context));
    if (fflush(stream) != 0 || fsync(fileno(stream)) != 0)
        return tw_system_failure("write");
    if (renameat(at->folder, at->partial, at->folder, at->name) != 0)
        return partial_failure(at, "rename");
    return TALWEG_OK;
}

static talweg_status replace(const target *at, tw_fill_file *fill, void *context)
{
    int file;
    TW_TRY(create_partial(&file, at));
    FILE *stream = fdopen(file, "wb");
    const talweg_status status = stream ? complete(at, stream, fill, context) : TW_OUT_OF_MEMORY();
    if (status != TALWEG_OK)
        unlinkat(at->folder, at->partial, 0);
    /* Closing would not unlock it, had another thread forked meanwhile. */
    flock(file, LOCK_UN);
    if (stream)
        fclose(stream);
    else
        close(file);
    TW_TRY(status);
    /* EINVAL is from a file system that cannot flush a folder. */
    if (fsync(at->folder) != 0 && errno != EINVAL)
        return tw_system_failure("flush its folder, so a power cut could bring the old file back");
    return TALWEG_OK;
}

talweg_status tw_replace_file(const char *path, tw_fill_file *fill, void *context)
{
    target at = {.folder = AT_FDCWD};
    talweg_status status = find_target(&at, path);
    if (status == TALWEG_OK)
        status = replace(&at, fill, context);
    if (at.folder >= 0)
        close(at.folder);
    return status;
}
