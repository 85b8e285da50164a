/* The keys, types and checksums of a checkpoint, which docs/checkpoint-format.md lays down. Files
 * outlive releases, so none of these may change its meaning. */
#ifndef TW_CHECKPOINT_LAYOUT_H
#define TW_CHECKPOINT_LAYOUT_H

#include "store/tensor.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors is little-endian");

enum {
    TW_CHECKPOINT_FORMAT = 2,
    TW_CHUNK = 1 << 18 /* elements between the file and the device at a time */
};

#define TW_RESERVED "talweg/"
#define TW_FORMAT_KEY TW_RESERVED "format"
#define TW_CHECKSUMS_KEY TW_RESERVED "checksums"
#define TW_RUN_KEY TW_RESERVED "run"

typedef struct {
    char text[TALWEG_MAX_NAME + 80];
} tw_key;

/* "talweg/KIND/NAME" */
tw_key tw_record_key(const char *kind, const char *name);
/* The name in such a key, or NULL if the key is of another kind. */
const char *tw_name_in_key(const char *key, const char *kind);
/* The tensor's own name, unless that could be taken for another key. */
tw_key tw_weights_key(const char *tensor);
tw_key tw_state_key(const char *role, const char *tensor);
/* For the side data of a role, under the name of its format. */
tw_key tw_side_key(unsigned format, const char *role, const char *tensor);

#define TW_SIDE_DTYPE "I16"

/* The length of the array that holds the codes of `count` elements. */
static inline size_t tw_code_count(unsigned format, size_t count)
{
    return tw_code_bytes(format, count) / tw_element_size(format);
}

typedef struct {
    char text[17];
} tw_checksum_text;

tw_checksum_text tw_format_checksum(uint64_t checksum);

/* How a header begins. Its length is fixed, so that the checksums can be filled in last. */
typedef struct {
    char text[128];
    size_t length;
} tw_preamble;

tw_preamble tw_preamble_of(unsigned format, uint64_t header_checksum, uint64_t data_checksum);

#endif
