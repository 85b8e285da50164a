/* Results as the rows of a Markdown table, printed as they come. */
#ifndef BENCH_TABLE_H
#define BENCH_TABLE_H

#include "harness/session.h"

typedef struct {
    char text[24];
} label;

/* Three digits and a unit; nothing for 0. */
label format_digits(double value, const char *unit);
/* Three digits, in s, ms or us. */
label format_seconds(double seconds);

void print_result(const bench_session *session, const json_t *result);

/* The fields of a result or of one of its contenders. A number that is not known is 0. */
const char *text_of(const json_t *object, const char *key);
double number_of(const json_t *object, const char *key);

#endif
