/* Holds the code after it to what MSVC accepts, as far as clang can without Microsoft's headers.
 * MinGW's stand in for those, and they alone may use GNU C. */
#pragma clang system_header

#define __GNUC__ 12
#define __GNUC_MINOR__ 0
#define __GNUC_PATCHLEVEL__ 0
#define __GNUC_STDC_INLINE__ 1
#pragma push_macro("_MSC_VER")
#undef _MSC_VER

#include <CL/cl.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <float.h>
#include <inttypes.h>
#include <io.h>
#include <jansson.h>
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tgmath.h>
#include <wchar.h>
#include <xxhash.h>
#ifdef WITH_WINDOWS_H
#define WIN32_LEAN_AND_MEAN
#define NOMINMAX
#include <windows.h>
#endif

#pragma pop_macro("_MSC_VER")
#undef __GNUC__

/* Microsoft's stdlib.h has these two. */
#define min(a, b) is_a_macro_under_msvc
#define max(a, b) is_a_macro_under_msvc

/* GNU's, and what MinGW has of POSIX beyond Microsoft. */
#undef strcasecmp
#undef strncasecmp
#undef PATH_MAX
#undef M_PI
#pragma GCC poison __attribute__ __asm__ __int128 __auto_type __extension__
#pragma GCC poison ssize_t strcasecmp strncasecmp strtok_r fseeko ftello PATH_MAX M_PI
