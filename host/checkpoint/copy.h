/* A role's values in a file, and their way into a tensor that may store them differently. */
#ifndef TW_CHECKPOINT_COPY_H
#define TW_CHECKPOINT_COPY_H

#include "checkpoint/file.h"

typedef struct {
    const tw_array *codes; /* NULL if the file lacks the role */
    const tw_array *side;
    const tw_array *master; /* completes 16-bit parameters */
    unsigned format, master_format;
    bool is_double; /* F64, which is rounded to fp32 as it is read */
} tw_saved_role;

/* Each checks the size and the dtype. The weights are the iterate, or else the parameters. */
talweg_status tw_find_saved_weights(tw_saved_role *out, const talweg_checkpoint *file,
                                    const talweg_tensor *tensor);
/* The parameters themselves, which under look-ahead are not the weights. */
talweg_status tw_find_saved_param(tw_saved_role *out, const talweg_checkpoint *file,
                                  const talweg_tensor *tensor);
talweg_status tw_find_saved_state(tw_saved_role *out, const talweg_checkpoint *file,
                                  const talweg_tensor *tensor, unsigned role);

bool tw_saved_looking_ahead(const talweg_checkpoint *file, const talweg_tensor *tensor);

enum {
    TW_MOST_PENDING = 256
};

/* A load takes the same path twice, so that whatever could refuse it does so before any change. */
typedef struct {
    const talweg_checkpoint *file;
    bool rehearsal;
    bool finite_only;
    tw_read pending[TW_MOST_PENDING]; /* straight into the tensors' memory */
    size_t pending_count;
    uint32_t codes[TW_CHUNK], master[TW_CHUNK];
    uint16_t side[TW_CHUNK / TW_MAX_BLOCK];
    float values[TW_CHUNK];
    double doubles[TW_CHUNK];
} tw_copier;

/* Bit for bit where the formats agree. ROLE_PARAM brings its master along. The values may
 * not be there before tw_finish_copies. */
talweg_status tw_copy_role(tw_copier *copier, const talweg_tensor *tensor, unsigned role,
                           const tw_saved_role *source);
talweg_status tw_finish_copies(tw_copier *copier);

/* Puts the tensor's name before a failure's message. */
talweg_status tw_about_tensor(const talweg_tensor *tensor, talweg_status status);
/* For a failure of the disk or the device once the rehearsal has passed. */
talweg_status tw_partly_loaded(talweg_status status);

#endif
