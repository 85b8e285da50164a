/* A caller's model, checked and turned into a part of a program. */
#ifndef TW_FIT_MODEL_H
#define TW_FIT_MODEL_H

#include <talweg/fit.h>

#include "base/text.h"

typedef struct {
    int variables, parameters;
    int unknowns; /* the parameters that are not fixed, which the kernel puts first */
    /* For each of the kernel's parameters, its place in the caller's rows. */
    int columns[TALWEG_MAX_FIT_PARAMETERS];
    bool is_source, has_gradient; /* of OpenCL C; a formula has neither */
    tw_text code;                 /* stands in for kernels/fit/model.cl */
    uint64_t work;                /* roughly, the instructions for one point */
} tw_fit_model;

/* Free the model after a failure too. */
talweg_status tw_fit_model_create(tw_fit_model *out, const talweg_fit_model *given, bool fp64);
void tw_fit_model_free(tw_fit_model *model);

#endif
