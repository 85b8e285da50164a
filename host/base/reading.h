/* Reading files on two threads. From the system's cache, one thread copies at about half the speed
 * of the memory. A short read stays on the caller's thread. */
#ifndef TW_BASE_READING_H
#define TW_BASE_READING_H

#include "base/os.h"

typedef struct {
    tw_file file;
    uint64_t offset;
    void *data;
    size_t bytes;
} tw_read;

/* Carries out the reads, in any order. */
talweg_status tw_read_all(const tw_read *reads, size_t count);

typedef void tw_consumer(void *context, const void *data, size_t bytes);

/* Hands a stretch of the file to `consume`, block by block and in order, on either thread. */
talweg_status tw_read_through(tw_file file, uint64_t offset, uint64_t bytes, tw_consumer *consume,
                              void *context);

#endif
