#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_LINKS = 40,
    PERMISSIONS = 0777
};

typedef struct {
    int folder;
    char name[PATH_MAX];
    char partial[PATH_MAX + sizeof TW_PARTIAL_SUFFIX];
    bool exists;
    struct stat old;
} target;

/* Moves to the folder of `path`, from the one that the target is in so far. */
static talweg_status enter_folder(target *at, char *path)
{
    char *slash = strrchr(path, '/');
    char *name = slash ? slash + 1 : path;
    if (!*name)
        return TW_NO_FILE_NAME();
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
    snprintf(at->partial, sizeof at->partial, "%s" TW_PARTIAL_SUFFIX, at->name);
    if (at->exists && !S_ISREG(at->old.st_mode))
        return TW_NOT_A_FILE(S_ISDIR(at->old.st_mode));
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

static int flush_to_disk(int file)
{
#ifdef F_FULLFSYNC
    /* On macOS, fsync leaves the data in the drive's cache. Not every file system can do better. */
    if (fcntl(file, F_FULLFSYNC) == 0)
        return 0;
    if (errno != ENOTSUP && errno != ENOTTY && errno != EINVAL)
        return -1;
#endif
    return fsync(file);
}

static talweg_status complete(const target *at, FILE *stream, tw_fill_file *fill, void *context)
{
    if (at->exists)
        copy_permissions(fileno(stream), &at->old);
    TW_TRY(fill(stream, context));
    if (fflush(stream) != 0 || flush_to_disk(fileno(stream)) != 0)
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
    if (flush_to_disk(at->folder) != 0 && errno != EINVAL)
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
