/* What a fuzz target is: libFuzzer or replay.c calls it with one input after another. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include <stdio.h>
#include <stdlib.h>

#include <talweg/talweg.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s; last error: %s\n", __FILE__, __LINE__, #condition,         \
                    talweg_last_error());                                                          \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#endif
