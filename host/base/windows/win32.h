/* What the files of this folder share: paths and errors as Win32 has them. */
#ifndef TW_BASE_WINDOWS_WIN32_H
#define TW_BASE_WINDOWS_WIN32_H

#undef _WIN32_WINNT
#define _WIN32_WINNT 0x0A00 /* Windows 10 */
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>

#include "base/os.h"

#define TW_SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)

/* The whole path in UTF-16, in the form that has no limit of 260 characters. The caller frees it.
 */
talweg_status tw_wide_path(wchar_t **out, const char *path);

/* Fails with "cannot ACTION: " and GetLastError's text. */
talweg_status tw_windows_failure(const char *action);

/* Fails unless the handle is of a regular file. */
talweg_status tw_check_regular(BY_HANDLE_FILE_INFORMATION *about, HANDLE file);

#endif
