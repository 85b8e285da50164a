/* Holding the manual's tables to the library's. */
#ifndef TESTS_MANUAL_H
#define TESTS_MANUAL_H

#include "support/harness.h"

/* A page under docs/, which the test frees. */
char *read_manual(const char *name);
/* The table rows in `text` that begin with a backquote must be exactly these options. */
void assert_lists_options(const char *text, const talweg_option *options, const char *where);

#endif
