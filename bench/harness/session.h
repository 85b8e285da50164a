/* One run of the benchmark: what the command line asks for, and the results so far. */
#ifndef BENCH_SESSION_H
#define BENCH_SESSION_H

#include <jansson.h>
#include <stdio.h>

#include "common/compute.h"

enum {
    MAX_PATTERNS = 64
};

typedef enum {
    MATCHING, /* workloads only show which patterns they match */
    LISTING,
    TIMING
} bench_phase;

typedef struct {
    talweg_device *device; /* NULL until the phase is TIMING */
    bool on_gpu;
    cl_ulong memory, max_allocation;

    bench_phase phase;
    bool quick;
    size_t elements;  /* of a workload that has no size of its own */
    const char *with; /* the contenders wanted, between commas; NULL is all */
    char *const *patterns;
    size_t pattern_count; /* 0 is every workload */
    bool matched[MAX_PATTERNS];

    FILE *table;
    json_t *results;
    size_t failures;
} bench_session;

bool open_device(bench_session *session, const char *selector);

bool is_named(const char *name, const char *wanted);
/* The names in `list` have commas or spaces between them. */
bool is_listed(const char *name, const char *list);
/* NULL unless it is one of the library's. */
const talweg_rule *find_rule(const char *name);

bool wants_workload(bench_session *session, const char *name, const char *about);
bool wants_contender(const bench_session *session, const char *name);

/* Tells the user, on stderr, of something that is no failure. */
void remark(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
