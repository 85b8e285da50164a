/* An open file: a checkpoint and its records, or just weights. */
#ifndef TW_CHECKPOINT_FILE_H
#define TW_CHECKPOINT_FILE_H

#include "checkpoint/layout.h"
#include "checkpoint/safetensors.h"

typedef struct {
    const char **at;
    size_t count;
} tw_names;

/* One of the files that an index names. */
typedef struct {
    const char *name;
    tw_safetensors contents;
} tw_part;

struct talweg_checkpoint {
    tw_safetensors contents; /* with its records parsed, in the metadata's place */
    tw_part **parts;
    size_t part_count;
    unsigned format;
    uint64_t data_checksum;
    tw_names tensors, groups, entries;
    tw_names missing; /* copies, since the optimizer may go first */
    tw_names unused;
    tw_names changes; /* its own lines of text */
    char *path;
};

talweg_status tw_add_name(tw_names *names, const char *name);
/* For the lists that own their text, and are emptied by tw_free_copies. */
talweg_status tw_add_copy(tw_names *names, const char *text);
void tw_free_copies(tw_names *names);
/* Empties the lists that a load fills. */
void tw_forget_comparison(talweg_checkpoint *file);

/* Both are NULL if there is none. */
json_t *tw_find_record(const talweg_checkpoint *file, const char *kind, const char *name);
const tw_array *tw_find_weights(const talweg_checkpoint *file, const char *tensor);

/* Reads all of a checkpoint's data. Plain weights have no checksum, and pass. */
talweg_status tw_verify_data(const talweg_checkpoint *file);

#endif
