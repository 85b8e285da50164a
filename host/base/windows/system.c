#include "base/windows/win32.h"

#include <fcntl.h>
#include <io.h>
#include <locale.h>
#include <process.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum {
    MAX_DIGITS = 1024,
    MAX_VARIABLE = 4096,
    MAX_READ = 1 << 30
};

_Static_assert(sizeof(tw_mutex) == sizeof(SRWLOCK), "a tw_mutex holds an SRWLOCK");

void tw_lock(tw_mutex *mutex)
{
    AcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void tw_unlock(tw_mutex *mutex)
{
    ReleaseSRWLockExclusive((SRWLOCK *)mutex);
}

typedef struct {
    tw_task *run;
    void *context;
} helper;

static unsigned __stdcall run_helper(void *context)
{
    const helper *job = context;
    job->run(job->context);
    return 0;
}

void tw_run_on_two_threads(tw_task *task, void *context)
{
    helper job = {task, context};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the C library gives handles as integers. */
    HANDLE thread = (HANDLE)_beginthreadex(NULL, 0, run_helper, &job, 0, NULL);
    task(context);
    if (!thread)
        return;
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}

size_t tw_pinnable_cores(void)
{
    return 0;
}

void tw_pin_with_peers(size_t threads)
{
    (void)threads;
}

void tw_keep_core(void)
{
}

void tw_pause(void)
{
}

void tw_yield(void)
{
}

int tw_current_core(void)
{
    return 0;
}

uint64_t tw_nanoseconds(void)
{
    return 0;
}

/* Windows gives them only to privileged programs, and only as they allocate. */
void tw_map_small_pages(void *data, size_t bytes)
{
    (void)data, (void)bytes;
}

void tw_prefer_huge_pages(void *data, size_t bytes)
{
    (void)data, (void)bytes;
}

/* MinGW's C library has no locale for one thread, so these two exchange the decimal point. */
double tw_parse_number(const char *text, const char **end)
{
    const char point = *localeconv()->decimal_point;
    char local[MAX_DIGITS + 1];
    size_t length = 0;
    for (; length < MAX_DIGITS && text[length] && (text[length] != point || point == '.'); length++)
        local[length] = text[length] == '.' ? point : text[length];
    local[length] = '\0';
    char *stop;
    const double value = strtod(local, &stop);
    if (end)
        *end = text + (stop - local);
    return value;
}

void tw_print_number(char *out, size_t size, int digits, double value)
{
    snprintf(out, size, "%.*g", digits, value);
    char *point = strchr(out, *localeconv()->decimal_point);
    if (point)
        *point = '.';
}

static bool narrow(char *out, int size, const wchar_t *text)
{
    return WideCharToMultiByte(CP_UTF8, 0, text, -1, out, size, NULL, NULL) > 0;
}

const char *tw_path_from_environment(const char *variable)
{
    static _Thread_local char path[3 * MAX_VARIABLE];
    wchar_t name[MAX_PATH], value[MAX_VARIABLE];
    MultiByteToWideChar(CP_UTF8, 0, variable, -1, name, MAX_PATH);
    const DWORD length = GetEnvironmentVariableW(name, value, MAX_VARIABLE);
    return length > 0 && length < MAX_VARIABLE && narrow(path, sizeof path, value) ? path : NULL;
}

talweg_status tw_windows_failure(const char *action)
{
    const DWORD code = GetLastError();
    if (code == ERROR_NOT_ENOUGH_MEMORY || code == ERROR_OUTOFMEMORY)
        return TW_OUT_OF_MEMORY();
    wchar_t wide[256] = L"";
    DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL,
                                  code, 0, wide, TW_COUNT(wide), NULL);
    while (length > 0 && wcschr(L".\r\n", wide[length - 1]))
        wide[--length] = L'\0';
    char text[3 * TW_COUNT(wide)] = "";
    narrow(text, sizeof text, wide);
    return TW_FAIL(TALWEG_IO_ERROR, "cannot %s: %s (Windows error %lu)", action, text, code);
}

/* C:\a becomes \\?\C:\a, and \\server\a becomes \\?\UNC\server\a. Devices stay as they are. */
static talweg_status extend(wchar_t **out, const wchar_t *path)
{
    static const wchar_t drive[] = L"\\\\?\\", server[] = L"\\\\?\\UNC";
    const DWORD size = GetFullPathNameW(path, 0, NULL, NULL);
    wchar_t *buffer = calloc(TW_COUNT(server) + size, sizeof *buffer);
    if (!buffer)
        return TW_OUT_OF_MEMORY();
    wchar_t *whole = buffer + TW_COUNT(server);
    const DWORD length = size ? GetFullPathNameW(path, size, whole, NULL) : 0;
    if (length == 0 || length >= size) {
        tw_windows_failure("look it up");
        free(buffer);
        return TALWEG_IO_ERROR;
    }
    const wchar_t *prefix = whole[0] != L'\\' ? drive : wcschr(L"?.", whole[2]) ? L"" : server;
    whole += prefix == server;
    wcscpy(buffer, prefix);
    wmemmove(buffer + wcslen(prefix), whole, wcslen(whole) + 1);
    *out = buffer;
    return TALWEG_OK;
}

talweg_status tw_wide_path(wchar_t **out, const char *path)
{
    const int size = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, NULL, 0);
    if (size == 0)
        return TW_FAIL(TALWEG_INVALID, "the path is not UTF-8; convert it from your code page");
    wchar_t *given = calloc(size, sizeof *given);
    if (!given)
        return TW_OUT_OF_MEMORY();
    MultiByteToWideChar(CP_UTF8, 0, path, -1, given, size);
    const talweg_status status = extend(out, given);
    free(given);
    return status;
}

bool tw_is_rooted(const char *path)
{
    return *path == '/' || *path == '\\' || strchr(path, ':');
}

static DWORD attributes_of(const char *path)
{
    wchar_t *wide;
    if (tw_wide_path(&wide, path) != TALWEG_OK)
        return INVALID_FILE_ATTRIBUTES;
    const DWORD attributes = GetFileAttributesW(wide);
    free(wide);
    return attributes;
}

bool tw_is_folder(const char *path)
{
    const DWORD attributes = attributes_of(path);
    return attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
}

bool tw_exists(const char *path)
{
    return attributes_of(path) != INVALID_FILE_ATTRIBUTES;
}

talweg_status tw_check_regular(BY_HANDLE_FILE_INFORMATION *about, HANDLE file)
{
    if (GetFileType(file) != FILE_TYPE_DISK)
        return TW_NOT_A_FILE(false);
    if (!GetFileInformationByHandle(file, about))
        return tw_windows_failure("look it up");
    return about->dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? TW_NOT_A_FILE(true) : TALWEG_OK;
}

talweg_status tw_file_open(tw_file *file, const char *path)
{
    *file = (tw_file){-1};
    wchar_t *wide;
    TW_TRY(tw_wide_path(&wide, path));
    /* Sharing everything lets a save replace the file meanwhile. The flag opens folders too. */
    HANDLE handle = CreateFileW(wide, GENERIC_READ, TW_SHARE_ALL, NULL, OPEN_EXISTING,
                                FILE_FLAG_BACKUP_SEMANTICS, NULL);
    BY_HANDLE_FILE_INFORMATION about = {0};
    talweg_status status = handle == INVALID_HANDLE_VALUE ? tw_windows_failure("open")
                                                          : tw_check_regular(&about, handle);
    free(wide);
    file->size = (uint64_t)about.nFileSizeHigh << 32 | about.nFileSizeLow;
    if (status == TALWEG_OK &&
        (file->descriptor = _open_osfhandle((intptr_t)handle, _O_RDONLY | _O_NOINHERIT)) < 0)
        status = tw_system_failure("open");
    if (status != TALWEG_OK && handle != INVALID_HANDLE_VALUE)
        CloseHandle(handle);
    return status;
}

talweg_status tw_file_read(tw_file file, uint64_t offset, void *data, size_t bytes)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the C library gives handles as integers. */
    HANDLE handle = (HANDLE)_get_osfhandle(file.descriptor);
    for (size_t done = 0; done < bytes;) {
        OVERLAPPED at = {0};
        at.Offset = (DWORD)(offset + done);
        at.OffsetHigh = (DWORD)((offset + done) >> 32);
        const DWORD wanted = bytes - done < MAX_READ ? (DWORD)(bytes - done) : MAX_READ;
        DWORD got = 0;
        if (!ReadFile(handle, (char *)data + done, wanted, &got, &at) &&
            GetLastError() != ERROR_HANDLE_EOF)
            return tw_windows_failure("read");
        if (got == 0)
            return TW_TRUNCATED();
        done += got;
    }
    return TALWEG_OK;
}

void tw_file_close(tw_file file)
{
    if (file.descriptor >= 0)
        _close(file.descriptor);
}

/* Windows starts by itself within a second. */
void tw_start_writing_back(FILE *stream)
{
    (void)stream;
}
