/* The examples' functions return false on failure, after saying why on stderr. */
#ifndef EXAMPLES_FAIL_H
#define EXAMPLES_FAIL_H

#include <talweg/opencl.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#ifndef _WIN32 /* where the compiler would check against a printf from before C99 */
__attribute__((format(printf, 1, 2)))
#endif
void complain(const char *format, ...);

/* A macro, so that the static analyser sees the false. */
#define FAIL(...) (complain(__VA_ARGS__), false)

#define TRY(succeeded)                                                                             \
    do {                                                                                           \
        if (!(succeeded))                                                                          \
            return false;                                                                          \
    } while (0)

static inline bool talweg_ok(talweg_status status)
{
    return status == TALWEG_OK || FAIL("%s", talweg_last_error());
}

/* For OpenCL's and CLBlast's codes. */
static inline bool cl_ok(int code, const char *call)
{
    return code == CL_SUCCESS || FAIL("%s failed with error %d", call, code);
}

#define TRY_TALWEG(call) TRY(talweg_ok(call))
#define TRY_CL(function, ...) TRY(cl_ok(function(__VA_ARGS__), #function))

#endif
