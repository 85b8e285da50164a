/* Compiling a pass over a bank, with the bank's structure built in. */
#ifndef TW_STEP_PROGRAM_H
#define TW_STEP_PROGRAM_H

#include "rules/rule.h"

typedef struct {
    talweg_device *device;
    tw_profile profile;
    tw_layout layout;        /* its roles are those that some tensor has */
    uint32_t shared_roles;   /* those that all have */
    const talweg_rule *rule; /* NULL for a pass that does not run it */
} tw_structure;

talweg_status tw_compile_pass(tw_kernel *out, const tw_structure *structure, const char *file,
                              const char *kernel);

#endif
