/* An open file: a checkpoint and its records, or just weights. */
#ifndef TW_CHECKPOINT_FILE_H
#define TW_CHECKPOINT_FILE_H

#include "checkpoint/layout.h"
#include "checkpoint/safetensors.h"

typedef struct {
    const char **at;
    size_t count;
} tw_names;

struct talweg_checkpoint {
    tw_safetensors contents; /* with its records parsed, in the metadata's place */
    unsigned format;
    uint64_t data_checksum;
    tw_names tensors, groups, entries;
    tw_names missing; /* copies, since the optimizer may go first */
    tw_names unused;
    char path[];
};

talweg_status tw_add_name(tw_names *names, const char *name);
void tw_forget_comparison(talweg_checkpoint *file);

/* Both are NULL if there is none. */
json_t *tw_find_record(const talweg_checkpoint *file, const char *kind, const char *name);
const tw_array *tw_find_weights(const talweg_checkpoint *file, const char *tensor);

/* Reads all of a checkpoint's data. Plain weights have no checksum, and pass. */
talweg_status tw_verify_data(const talweg_checkpoint *file);

#endif
