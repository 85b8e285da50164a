/* What an Oclgrind plugin has counted. The test links the library that Oclgrind also loads. */
#ifndef TESTS_TALLY_H
#define TESTS_TALLY_H

#include <stddef.h>

enum {
    MAX_PASSES = 32
};

typedef struct {
    char name[64];
    size_t launches;
    size_t instructions; /* of the busiest work-item in any one launch */
} pass_tally;

typedef struct {
    pass_tally passes[MAX_PASSES];
    size_t count;
    size_t errors; /* that Oclgrind reported, after which the counts mean nothing */
} tally;

#ifdef __cplusplus
extern "C" {
#endif

/* The launches that have ended since the last call. */
tally take_tally(void);

#ifdef __cplusplus
}
#endif

#endif
