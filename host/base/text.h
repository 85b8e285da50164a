/* Text built up with fprintf. */
#ifndef TW_BASE_TEXT_H
#define TW_BASE_TEXT_H

#include <stdio.h>

#include <talweg/talweg.h>

typedef struct {
    FILE *stream;
    char *data;
    size_t length;
} tw_text;

talweg_status tw_text_open(tw_text *text);
/* On success the caller frees `text->data`. */
talweg_status tw_text_close(tw_text *text);

#endif
