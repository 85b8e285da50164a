/* The folders and processes of checkpoint/runs.h, on Windows. */
#include <stdio.h>
#include <windows.h>

#include <shellapi.h>

#include "checkpoint/runs.h"

static wchar_t folder[MAX_PATH + 1]; /* SHFileOperationW wants a second zero after it */

static void enter_folder(void)
{
    wchar_t parent[MAX_PATH];
    ck_assert(GetTempPathW(MAX_PATH, parent));
    ZeroMemory(folder, sizeof folder);
    ck_assert(GetTempFileNameW(parent, L"tw", 0, folder) && DeleteFileW(folder));
    ck_assert(CreateDirectoryW(folder, NULL) && SetCurrentDirectoryW(folder));
}

static void remove_folder(void)
{
    SHFILEOPSTRUCTW removal = {.wFunc = FO_DELETE, .pFrom = folder, .fFlags = FOF_NO_UI};
    ck_assert(SetCurrentDirectoryW(L"..") && SHFileOperationW(&removal) == 0);
}

TCase *add_folder_case(Suite *suite, const char *name, const char *tags)
{
    TCase *tests = add_case(suite, name, tags);
    tcase_add_checked_fixture(tests, enter_folder, remove_folder);
    return tests;
}

size_t count_files(void)
{
    WIN32_FIND_DATAW found;
    HANDLE search = FindFirstFileW(L"*", &found);
    size_t count = 0;
    do
        count += found.cFileName[0] != L'.';
    while (FindNextFileW(search, &found));
    FindClose(search);
    return count;
}

/* There is no fork, so the work is done here and now. */
pid_t start_process(void (*work)(int), int argument)
{
    work(argument);
    return 0;
}

void await_success(pid_t process)
{
    (void)process;
}
