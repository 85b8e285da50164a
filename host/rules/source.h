/* A rule's OpenCL C, as it goes into a program. */
#ifndef TW_RULES_SOURCE_H
#define TW_RULES_SOURCE_H

#include "base/text.h"

/* Whether `source` has this name outside its comments. */
bool tw_mentions(const char *source, const char *name);

/* Prints what stands in for kernels/rule.cl. The macros that `source` defines end with it, unless
 * they begin with RULE_ or rule_. */
void tw_print_rule(tw_text *out, const char *source);

#endif
