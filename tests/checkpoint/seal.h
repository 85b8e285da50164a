/* A checkpoint's checksums, written from docs/checkpoint-format.md and not from the library. */
#ifndef TESTS_SEAL_H
#define TESTS_SEAL_H

#include <stddef.h>

/* Makes the header's length and the checksums fit a file that was edited, as far as it has them. */
void reseal(char *file, size_t size);

#endif
