/* A program's text: a file of kernels/ with all that it includes. */
#ifndef TW_DEVICE_SOURCE_H
#define TW_DEVICE_SOURCE_H

#include "base/text.h"

typedef struct {
    const char *file;
    /* These stand in for the samples config.h and rule.cl, or fit/config.h and fit/model.cl. They
     * may be NULL. */
    const char *config, *rule;
    bool is_users; /* the rule, which then has to return what it says */
} tw_source;

/* Also writes it to the folder that TALWEG_DUMP_PROGRAMS names. The caller frees the text. */
talweg_status tw_assemble(char **out, tw_source source);

#endif
