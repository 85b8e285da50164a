#include "heap.h"

#include <errno.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdlib.h>

static long count, calls_to_failure;
static const char *failed_call;

static bool fails(const char *name)
{
    count++;
    if (calls_to_failure == 0 || --calls_to_failure > 0)
        return false;
    failed_call = name;
    errno = ENOMEM;
    return true;
}

/* The linker's --wrap sends calls of NAME to __wrap_NAME, and __real_NAME to the C library. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the parameters are lists and types. */
#define WRAP(type, name, failure, parameters, arguments)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return fails(#name) ? failure : __real_##name arguments;                                   \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
WRAP(void *, malloc, NULL, (size_t a), (a))
WRAP(void *, calloc, NULL, (size_t a, size_t b), (a, b))
WRAP(void *, realloc, NULL, (void *a, size_t b), (a, b))
WRAP(char *, strdup, NULL, (const char *a), (a))
/* clang-format on */

long heap_take_count(void)
{
    const long taken = count;
    count = 0;
    return taken;
}

void heap_fail_call(long nth)
{
    json_set_alloc_funcs(__wrap_malloc, free);
    calls_to_failure = nth;
    failed_call = NULL;
}

const char *heap_failed_call(void)
{
    return failed_call;
}
