/* Weights that are split over several files, with a JSON index of which file has which. */
#ifndef TW_CHECKPOINT_INDEX_H
#define TW_CHECKPOINT_INDEX_H

#include "checkpoint/file.h"

/* The file of weights in a model's folder, or any other path as it is. The caller frees it. */
talweg_status tw_locate_weights(char **out, const char *path);

bool tw_is_index(const char *path);
/* Opens the parts, and lists their arrays as the file's own. */
talweg_status tw_open_index(talweg_checkpoint *file);

#endif
