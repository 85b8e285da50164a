/* Replacing a file so that at every moment, and after a power cut, it is the old one or the new. */
#ifndef TW_CHECKPOINT_REPLACE_H
#define TW_CHECKPOINT_REPLACE_H

#include <stdio.h>

#include <talweg/talweg.h>

typedef talweg_status tw_fill_file(FILE *stream, void *context);

/* Has `fill` write PATH.talweg-partial, and renames that once it is on the disk. A symbolic link
 * is followed, permissions are kept, and writers of one path take turns. */
talweg_status tw_replace_file(const char *path, tw_fill_file *fill, void *context);

#endif
