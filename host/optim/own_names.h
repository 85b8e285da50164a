/* Keeps the names in a user's rule apart from those of the kernel that it is compiled into. */
#ifndef TW_OPTIM_OWN_NAMES_H
#define TW_OPTIM_OWN_NAMES_H

#include <talweg/talweg.h>

/* `source` without its comments, and with an underscore after each function, type, constant and
 * macro that it defines for itself. Lines keep their numbers. The caller frees the text. */
talweg_status tw_isolate_own_names(char **out, const char *source);

#endif
