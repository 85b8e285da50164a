/* One option's values: which are allowed, and how they read and print. */
#ifndef TW_BASE_OPTION_H
#define TW_BASE_OPTION_H

#include <talweg/talweg.h>

#include "base/number.h"
#include "base/word.h"

/* Whether `range` is NULL or an interval such as "[0, 1)". */
bool tw_is_range(const char *range);

/* Messages begin with `owner`, the rule or solver that has the option. */
talweg_status tw_option_check(const talweg_option *option, const char *owner, double value);
talweg_status tw_option_parse(double *out, const talweg_option *option, const char *owner,
                              tw_word text);
tw_number_text tw_option_format(const talweg_option *option, double value);

#endif
