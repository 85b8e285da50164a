/* Failures: a status for the caller's code, and a message for the caller. */
#ifndef TW_BASE_ERROR_H
#define TW_BASE_ERROR_H

#include <stdio.h>

#include <talweg/talweg.h>

#if defined(__MINGW_PRINTF_FORMAT) && defined(__GNUC__)
#define TW_PRINTF(index) __attribute__((format(__MINGW_PRINTF_FORMAT, index, (index) + 1)))
#elif defined(__GNUC__)
#define TW_PRINTF(index) __attribute__((format(printf, index, (index) + 1)))
#else
#define TW_PRINTF(index)
#endif

#define TW_COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum {
    TW_MESSAGE_SIZE = 4096 /* room for a compiler's first few errors */
};

/* The arguments may include talweg_last_error(), to put context around an earlier message. */
void tw_set_error(const char *format, ...) TW_PRINTF(1);
/* Continues the message, for lists. */
void tw_append_error(const char *format, ...) TW_PRINTF(1);
/* Returns `status`. If it is a failure, the message gets this subject and a colon in front. */
talweg_status tw_about(talweg_status status, const char *format, ...) TW_PRINTF(2);

/* A macro, so that the static analyser sees which status comes back. */
#define TW_FAIL(status, ...) (tw_set_error(__VA_ARGS__), (status))
#define TW_OUT_OF_MEMORY() TW_FAIL(TALWEG_NO_MEMORY, "the host is out of memory")

#define TW_TRY(call)                                                                               \
    do {                                                                                           \
        const talweg_status tried = (call);                                                        \
        if (tried != TALWEG_OK)                                                                    \
            return tried;                                                                          \
    } while (0)

/* Refuses a NULL argument of a public function. */
#define TW_REQUIRE(argument)                                                                       \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return TW_FAIL(TALWEG_INVALID, "%s: %s is NULL", __func__, #argument);                 \
    } while (0)

#endif
