/* Unequal parts such as 4:1:1, as an option's value. That is a negative number with three digits
 * for each part: -4001001. */
#ifndef TW_BASE_RATIO_H
#define TW_BASE_RATIO_H

#include "base/number.h"
#include "base/word.h"

enum {
    TW_MOST_PARTS = 5, /* whose digits a double holds */
    TW_MOST_SHARES = 999
};

typedef struct {
    unsigned count, total;
    unsigned shares[TW_MOST_PARTS];
} tw_ratio;

/* Takes a ratio's value. Any value that is not negative gives a single part. */
tw_ratio tw_ratio_of(double value);
/* Whether tw_parse_ratio could have given this negative value. */
bool tw_is_ratio(double value);
/* Reduces "4096:1024:1024" to its lowest terms. Equal parts give their count. False if the text is
 * no ratio within the limits. */
bool tw_parse_ratio(double *out, tw_word text);
/* A value that is not negative prints as a number. */
tw_number_text tw_format_ratio(double value);

#endif
