#define _GNU_SOURCE /* FNM_CASEFOLD */
#include "harness/session.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <string.h>
#include <strings.h>

bool open_device(bench_session *session, const char *selector)
{
    TRY_TALWEG(talweg_device_open(&session->device, selector));
    cl_device_id id = talweg_device_id(session->device);
    cl_device_type type;
    TRY_CL(clGetDeviceInfo, id, CL_DEVICE_TYPE, sizeof type, &type, NULL);
    TRY_CL(clGetDeviceInfo, id, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof(cl_ulong), &session->memory,
           NULL);
    TRY_CL(clGetDeviceInfo, id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof(cl_ulong),
           &session->max_allocation, NULL);
    session->on_gpu = type & CL_DEVICE_TYPE_GPU;
    return true;
}

bool is_named(const char *name, const char *wanted)
{
    return strcasecmp(name, wanted) == 0;
}

bool is_listed(const char *name, const char *list)
{
    while (*list) {
        const size_t length = strcspn(list, ", ");
        if (length == strlen(name) && strncasecmp(list, name, length) == 0)
            return true;
        list += length + (list[length] != '\0');
    }
    return false;
}

const talweg_rule *find_rule(const char *name)
{
    const talweg_rule *rule;
    size_t i = 0;
    while ((rule = talweg_rule_at(NULL, i)) && !is_named(rule->name, name))
        i++;
    return rule;
}

bool wants_workload(bench_session *session, const char *name, const char *about)
{
    bool wanted = session->pattern_count == 0;
    for (size_t i = 0; i < session->pattern_count; i++)
        if (fnmatch(session->patterns[i], name, FNM_CASEFOLD) == 0)
            wanted = session->matched[i] = true;
    if (wanted && session->phase == LISTING)
        printf("%-20s %s\n", name, about);
    return wanted && session->phase == TIMING;
}

bool wants_contender(const bench_session *session, const char *name)
{
    return !session->with || is_listed(name, session->with);
}

void remark(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("note: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}
