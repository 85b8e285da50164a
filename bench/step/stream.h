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

static inline double bytes_per_element(const bench_traffic *traffic)
{
    double bytes = 0;
    for (size_t pass = 0; pass < MAX_PASSES; pass++)
        for (size_t i = 0; i < traffic->array_count; i++)
            bytes += traffic->element_bytes[i] * __builtin_popcount(traffic->passes[pass][i]);
    return bytes;
}

bool open_stream(bench_race *race, const bench_traffic *traffic, size_t elements);

#endif
