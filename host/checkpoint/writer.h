/* Writing a safetensors file. The header is streamed as the data is, so memory does not grow with
 * the model. */
#ifndef TW_CHECKPOINT_WRITER_H
#define TW_CHECKPOINT_WRITER_H

#include <xxhash.h>

#include "checkpoint/layout.h"
#include "checkpoint/safetensors.h"
#include "optimizer/optimizer.h"

typedef struct {
    talweg_optimizer *opt;
    const void *context;
    tw_progress *progress; /* of each tensor */

    FILE *stream;
    XXH3_state_t *checksum; /* of what has been put since it was last reset */
    uint64_t written;
    uint64_t described; /* bytes of data */
    size_t array_count;

    uint32_t codes[TW_CHUNK];
    uint16_t side[TW_CHUNK / TW_MAX_BLOCK];
    float values[TW_CHUNK];
} tw_writer;

/* Has `fill` write the file's replacement. Where processes share the optimizer, all run `fill`, so
 * that they meet at each chunk, but only the leader has a stream. */
talweg_status tw_write_file(talweg_optimizer *opt, const char *path,
                            talweg_status (*fill)(tw_writer *), const void *context);

/* Brings at most TW_CHUNK elements of a role into `codes` and `side`: as they resume, or
 * `resolved` as they read. */
talweg_status tw_fetch_chunk(tw_writer *out, const talweg_tensor *tensor, unsigned role,
                             tw_span chunk, bool resolved);

talweg_status tw_put(tw_writer *out, const void *data, size_t bytes);
talweg_status tw_put_text(tw_writer *out, const char *text);

/* Goes to the start of the file, and puts the header's size there. */
talweg_status tw_put_header_size(tw_writer *out, uint64_t size);
/* The header's next member. Both take over `value`, which is NULL if there was no memory for it.
 * Metadata can only be text, so a record is JSON within a string. */
talweg_status tw_put_member(tw_writer *out, const char *key, json_t *value);
talweg_status tw_put_record(tw_writer *out, const char *key, json_t *value);
/* The member for the next array of the data. */
talweg_status tw_put_description(tw_writer *out, const char *key, const char *dtype, size_t rank,
                                 const size_t *shape, uint64_t bytes);
talweg_status tw_end_header(uint64_t *size, tw_writer *out);

#endif
