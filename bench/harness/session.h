/* One run of the benchmark: what the command line asks for, and the results so far. */
#ifndef BENCH_SESSION_H
#define BENCH_SESSION_H

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/compute.h"

typedef struct {
    talweg_device *device;
    char platform[256], driver[256]; /* the versions that they state */
    bool on_gpu;
    cl_ulong memory, max_allocation;

    bool quick;
    bool full;        /* nothing narrows the run: no --quick, no --with and no workload's name */
    size_t elements;  /* of a workload that has no size of its own */
    const char *with; /* the contenders wanted, between commas; NULL is all */

    FILE *table;
    json_t *results;
    json_t *failed; /* the names of those workloads */
    size_t failures;
} bench_session;

bool open_device(bench_session *session, const char *selector);

/* Zeroed memory. Without it, the program ends. */
void *allocate(size_t count, size_t size);

bool is_named(const char *name, const char *wanted);
/* The names in `list` have commas or spaces between them. */
bool is_listed(const char *name, const char *list);

/* The fields of a JSON object. A number that is not known is 0. */
#define TEXT_OF(object, key) json_string_value(json_object_get(object, key))
#define NUMBER_OF(object, key) json_number_value(json_object_get(object, key))

/* Tells the user of something that is no failure. */
#define REMARK(format, ...) fprintf(stderr, "note: " format "\n", __VA_ARGS__)

/* table.c: prints a workload's rows of a Markdown table. */
void print_result(const bench_session *session, const json_t *result);
/* launches.c: the kernels that this process has enqueued, Talweg's and CLBlast's among them. */
size_t launches_so_far(void);

#endif
