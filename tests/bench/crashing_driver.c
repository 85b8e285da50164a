/* Preloaded, this makes a driver that crashes on each program that holds the text in CRASH_ON. With
 * HANG set, it says so and hangs instead. */
#include <CL/cl.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                                     const size_t *lengths, cl_int *errcode_ret)
{
    const char *fatal = getenv("CRASH_ON");
    if (fatal && strstr(strings[count - 1], fatal)) {
        if (getenv("HANG") && fputs("the driver hangs\n", stderr) >= 0)
            pause();
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        signal(SIGSEGV, SIG_DFL);
        raise(SIGSEGV);
    }
    __typeof__(clCreateProgramWithSource) *create;
    *(void **)&create = dlsym(RTLD_NEXT, "clCreateProgramWithSource");
    return create(context, count, strings, lengths, errcode_ret);
}
