/* The contender "stream": kernels that move a step's bytes and do nothing else. */
#ifndef BENCH_STREAM_H
#define BENCH_STREAM_H

#include "harness/race.h"

enum {
    MAX_PASSES = 4,
    MAX_ARRAYS = 12
};

typedef enum {
    READS = 1,
    WRITES = 2,
    UPDATES = READS | WRITES
} access_kind;

/* The least that a step can move. Arrays have a value for each element. */
typedef struct {
    size_t array_count;
    double element_bytes[MAX_ARRAYS];
    access_kind passes[MAX_PASSES][MAX_ARRAYS]; /* 0 where a pass leaves an array alone */
} bench_traffic;

double bytes_per_element(const bench_traffic *traffic);

bool open_stream(bench_race *race, const bench_traffic *traffic, size_t elements);

#endif
