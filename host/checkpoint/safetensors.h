/* Reading any safetensors file: a length, a JSON header, and arrays that fill the rest. */
#ifndef TW_CHECKPOINT_SAFETENSORS_H
#define TW_CHECKPOINT_SAFETENSORS_H

#include <jansson.h>
#include <string.h>

#include "base/reading.h"

enum {
    TW_MAX_HEADER = 100000000, /* bytes, as in the format's own library */
    TW_MAX_ARRAYS = TALWEG_MAX_TENSORS
};

typedef struct tw_safetensors tw_safetensors;

/* The format calls these tensors. One of ours takes several: its weights, and its state. */
typedef struct {
    const tw_safetensors *file;
    const char *key, *dtype;
    size_t rank, shape[TALWEG_MAX_RANK];
    uint64_t count;
    uint64_t begin, end; /* bytes into the data */
} tw_array;

struct tw_safetensors {
    tw_file source;
    uint64_t header_size, data_size;
    json_t *header;
    json_t *metadata; /* may be NULL */
    tw_array *arrays; /* sorted by key */
    size_t array_count;
};

/* Both steps leave `file` ready to close, even if they fail. Between them, the metadata can say
 * that the arrays are not worth reading. */
talweg_status tw_safetensors_open(tw_safetensors *file, const char *path);
talweg_status tw_safetensors_index(tw_safetensors *file);
/* Opens a file that is all header: JSON, with no length before it and no arrays. */
talweg_status tw_open_json(tw_safetensors *file, const char *path);
void tw_sort_arrays(tw_safetensors *file);
void tw_safetensors_close(tw_safetensors *file);

/* NULL if there is none. */
const tw_array *tw_find_array(const tw_safetensors *file, const char *key);
talweg_status tw_read_array(const tw_array *array, uint64_t offset, void *data, size_t bytes);
/* The same read, to be carried out later. */
tw_read tw_read_of(const tw_array *array, uint64_t offset, void *data, size_t bytes);

/* XXH3 of a stretch of the file, counted from the start of the header. */
talweg_status tw_checksum_of(uint64_t *out, const tw_safetensors *file, uint64_t begin,
                             uint64_t end);
talweg_status tw_read_file(const tw_safetensors *file, uint64_t begin, void *data, size_t bytes);

/* Parses a JSON object, which the caller releases. `what` names it in a message. */
talweg_status tw_parse_object(json_t **out, const char *text, size_t length, const char *what);

/* Puts the file's name before a failure's message. */
static inline talweg_status tw_about_file(const char *path, talweg_status status)
{
    return tw_about(status, "%s", path);
}

#define TW_DAMAGED(...) TW_FAIL(TALWEG_BAD_FILE, "the file is damaged: " __VA_ARGS__)

#endif
