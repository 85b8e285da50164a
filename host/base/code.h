/* A user's OpenCL C, as it goes into a program. */
#ifndef TW_BASE_CODE_H
#define TW_BASE_CODE_H

#include "base/text.h"

/* Whether `source` has this name outside its comments. */
bool tw_mentions(const char *source, const char *name);

/* Prints `source`, which the compiler's messages then call `label`. The macros that it defines end
 * with it, unless they begin with RULE_ or rule_. */
void tw_print_code(tw_text *out, const char *label, const char *source);

#endif
