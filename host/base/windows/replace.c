/* A writer's lock is its open handle to the partial file, which nobody else may then delete. The
 * file is renamed through that handle, and Windows closes it if the writer is killed. */
#include "base/windows/win32.h"

#include <fcntl.h>
#include <io.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum {
    PAUSE_MILLISECONDS = 10,
    PATIENCE = 500, /* pauses, for a virus scanner or an indexer to let go of a file */
    /* FileRenameInfoEx and its flags, which not every compiler's headers have. */
    RENAME_WITH_FLAGS = 22,
    REPLACE_IF_EXISTS = 1,
    EVEN_IF_OPEN = 2
};

typedef struct {
    wchar_t *path, *partial;
    void *permissions; /* the old file's, or NULL */
} target;

static talweg_status follow_links(target *at, HANDLE old)
{
    const DWORD size = GetFinalPathNameByHandleW(old, NULL, 0, 0);
    free(at->path);
    if (!(at->path = calloc(size + 1, sizeof *at->path)))
        return TW_OUT_OF_MEMORY();
    const DWORD length = GetFinalPathNameByHandleW(old, at->path, size + 1, 0);
    return length > 0 && length <= size ? TALWEG_OK : tw_windows_failure("follow the link");
}

/* Some file systems have no permissions, which does not stop a save. */
static talweg_status read_permissions(target *at)
{
    DWORD size = 0;
    GetFileSecurityW(at->path, DACL_SECURITY_INFORMATION, NULL, 0, &size);
    if (size == 0)
        return TALWEG_OK;
    void *permissions = malloc(size);
    if (!permissions)
        return TW_OUT_OF_MEMORY();
    if (GetFileSecurityW(at->path, DACL_SECURITY_INFORMATION, permissions, size, &size))
        at->permissions = permissions;
    else
        free(permissions);
    return TALWEG_OK;
}

static talweg_status examine(target *at, HANDLE old, bool is_link)
{
    BY_HANDLE_FILE_INFORMATION about;
    TW_TRY(tw_check_regular(&about, old));
    if (about.dwFileAttributes & FILE_ATTRIBUTE_READONLY)
        return TW_FAIL(TALWEG_IO_ERROR, "cannot replace it: the file is read-only");
    if (is_link)
        TW_TRY(follow_links(at, old));
    return read_permissions(at);
}

static talweg_status examine_old_file(target *at)
{
    const DWORD attributes = GetFileAttributesW(at->path);
    const bool is_link =
        attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_REPARSE_POINT;
    HANDLE old = CreateFileW(at->path, FILE_READ_ATTRIBUTES, TW_SHARE_ALL, NULL, OPEN_EXISTING,
                             FILE_FLAG_BACKUP_SEMANTICS, NULL);
    if (old == INVALID_HANDLE_VALUE) {
        if (is_link)
            return tw_windows_failure("follow the link");
        if (GetLastError() == ERROR_FILE_NOT_FOUND)
            return TALWEG_OK;
        return tw_windows_failure(GetLastError() == ERROR_PATH_NOT_FOUND ? "open its folder"
                                                                         : "look it up");
    }
    const talweg_status status = examine(at, old, is_link);
    CloseHandle(old);
    return status;
}

static talweg_status find_target(target *at, const char *path)
{
    if (!path[tw_folder_length(path)])
        return TW_NO_FILE_NAME();
    TW_TRY(tw_wide_path(&at->path, path));
    TW_TRY(examine_old_file(at));
    static const wchar_t suffix[] = L"" TW_PARTIAL_SUFFIX;
    const size_t length = wcslen(at->path);
    if (!(at->partial = calloc(length + TW_COUNT(suffix), sizeof *at->partial)))
        return TW_OUT_OF_MEMORY();
    wmemcpy(at->partial, at->path, length);
    wmemcpy(at->partial + length, suffix, TW_COUNT(suffix));
    return TALWEG_OK;
}

/* Waits for another writer to finish. If its file can be deleted, that writer was killed. */
static talweg_status create_partial(HANDLE *out, const target *at)
{
    SECURITY_ATTRIBUTES security = {sizeof security, at->permissions};
    for (int denials = 0;;) {
        *out = CreateFileW(at->partial, GENERIC_WRITE | DELETE, FILE_SHARE_READ, &security,
                           CREATE_NEW, FILE_FLAG_OPEN_REPARSE_POINT, NULL);
        if (*out != INVALID_HANDLE_VALUE)
            return TALWEG_OK;
        const bool is_there = GetLastError() == ERROR_FILE_EXISTS;
        if (is_there && (DeleteFileW(at->partial) || GetLastError() == ERROR_FILE_NOT_FOUND))
            continue;
        /* Access is also denied to a file that is on its way out. */
        const bool may_pass = GetLastError() == ERROR_SHARING_VIOLATION ||
                              (GetLastError() == ERROR_ACCESS_DENIED && denials++ < PATIENCE);
        if (!may_pass)
            return tw_windows_failure(is_there ? "remove its " TW_PARTIAL_SUFFIX " file"
                                               : "create its " TW_PARTIAL_SUFFIX " file");
        Sleep(PAUSE_MILLISECONDS);
    }
}

static bool is_in_use(void)
{
    return GetLastError() == ERROR_SHARING_VIOLATION || GetLastError() == ERROR_ACCESS_DENIED;
}

/* NTFS can replace a file that is being read. FAT and network drives know only the older call. */
static bool try_to_rename(HANDLE file, FILE_RENAME_INFO *request, DWORD size)
{
    memcpy(request, &(DWORD){REPLACE_IF_EXISTS | EVEN_IF_OPEN}, sizeof(DWORD));
    if (SetFileInformationByHandle(file, (FILE_INFO_BY_HANDLE_CLASS)RENAME_WITH_FLAGS, request,
                                   size))
        return true;
    request->ReplaceIfExists = TRUE;
    return SetFileInformationByHandle(file, FileRenameInfo, request, size);
}

static talweg_status rename_partial(const target *at, HANDLE file)
{
    const DWORD name_bytes = (DWORD)(wcslen(at->path) * sizeof *at->path);
    const DWORD size = sizeof(FILE_RENAME_INFO) + name_bytes;
    FILE_RENAME_INFO *request = calloc(1, size);
    if (!request)
        return TW_OUT_OF_MEMORY();
    request->FileNameLength = name_bytes;
    memcpy((char *)request + offsetof(FILE_RENAME_INFO, FileName), at->path, name_bytes);
    talweg_status status = TALWEG_OK;
    for (int tries = 0; status == TALWEG_OK && !try_to_rename(file, request, size); tries++) {
        if (!is_in_use())
            status = tw_windows_failure("replace it");
        else if (tries == PATIENCE)
            status =
                tw_windows_failure("replace it; close whatever has it open, or use a new name");
        else
            Sleep(PAUSE_MILLISECONDS);
    }
    free(request);
    return status;
}

static talweg_status complete(const target *at, HANDLE file, FILE *stream, tw_fill_file *fill,
                              void *context)
{
    TW_TRY(fill(stream, context));
    if (fflush(stream) != 0)
        return tw_system_failure("write");
    if (!FlushFileBuffers(file))
        return tw_windows_failure("write");
    return rename_partial(at, file);
}

static talweg_status replace(const target *at, tw_fill_file *fill, void *context)
{
    HANDLE file;
    TW_TRY(create_partial(&file, at));
    const int descriptor = _open_osfhandle((intptr_t)file, _O_WRONLY | _O_NOINHERIT);
    FILE *stream = descriptor < 0 ? NULL : _fdopen(descriptor, "wb");
    talweg_status status =
        stream ? complete(at, file, stream, fill, context) : tw_system_failure("write");
    if (status != TALWEG_OK)
        SetFileInformationByHandle(file, FileDispositionInfo, &(FILE_DISPOSITION_INFO){TRUE},
                                   sizeof(FILE_DISPOSITION_INFO));
    /* A name is part of its file's metadata, which this flushes too. */
    else if (!FlushFileBuffers(file))
        status = tw_windows_failure("flush its name, so a power cut could bring the old file back");
    /* Each of these owns the next. */
    if (stream)
        fclose(stream);
    else if (descriptor >= 0)
        _close(descriptor);
    else
        CloseHandle(file);
    return status;
}

talweg_status tw_replace_file(const char *path, tw_fill_file *fill, void *context)
{
    target at = {0};
    talweg_status status = find_target(&at, path);
    if (status == TALWEG_OK)
        status = replace(&at, fill, context);
    free(at.path);
    free(at.partial);
    free(at.permissions);
    return status;
}
