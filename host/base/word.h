/* Words as people type them: in any case, and in other libraries' spelling. */
#ifndef TW_BASE_WORD_H
#define TW_BASE_WORD_H

#include <talweg/talweg.h>

/* A stretch of someone else's text. */
typedef struct {
    const char *start;
    int length;
} tw_word;

tw_word tw_word_of(const char *text);
/* One word of a list such as "a b c". Its length is 0 past the last. */
tw_word tw_word_at(const char *list, int index);

/* These ignore the case of ASCII letters, whatever the locale. */
bool tw_same_word(tw_word a, tw_word b);
bool tw_word_is(tw_word word, const char *name);
/* Whether two words are the same, or synonyms such as "f32" and "float32". */
bool tw_means(tw_word a, tw_word b);

#endif
