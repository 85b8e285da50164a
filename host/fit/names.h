/* The names of a model's variables and parameters. */
#ifndef TW_FIT_NAMES_H
#define TW_FIT_NAMES_H

#include <talweg/fit.h>

#include "base/word.h"

#define TW_SPACES " \t\r\n"

typedef struct {
    int count;
    tw_word words[TALWEG_MAX_FIT_PARAMETERS];
} tw_names;

/* The name that begins at `text`, which has length 0 if none does. A name may have any letters of
 * UTF-8, and its case matters. */
tw_word tw_name_at(const char *text);
bool tw_same_name(tw_word a, tw_word b);

/* Splits a list of at most `limit` names. `what` is their plural, for messages. NULL is empty. */
talweg_status tw_names_parse(tw_names *out, const char *list, int limit, const char *what);
/* The index of a name, or -1. */
int tw_names_find(const tw_names *names, tw_word name);
/* Continues the error message with " (what: a, b, c)". */
void tw_append_names(const tw_names *names, const char *what);

#endif
