/* A call of talweg_fit, checked and ready to run. */
#ifndef TW_FIT_PLAN_H
#define TW_FIT_PLAN_H

#include "device/kernel.h"
#include "fit/job.h"
#include "fit/model.h"

enum {
    TW_FIT_PARAMETERS,
    TW_FIT_OUTCOMES,
    TW_FIT_ERRORS,
    TW_FIT_COVARIANCE,
    TW_FIT_COST,
    TW_FIT_ITERATIONS,
    TW_FIT_OUTPUTS
};

typedef struct {
    const char *name;
    talweg_fit_array array;
    size_t length; /* of a row, in elements */
} tw_fit_input;

typedef struct {
    void *host; /* NULL if it is not wanted */
    size_t row_bytes;
} tw_fit_output;

typedef struct {
    talweg_device *device;
    tw_fit_model model;
    tw_kernel kernel;
    size_t lanes;      /* the fits that a work-item runs side by side */
    size_t real_bytes; /* 4 or 8 */
    size_t fits;
    tw_fit_input inputs[FIT_INPUTS];
    tw_fit_output outputs[TW_FIT_OUTPUTS];
    tw_fit_job job; /* with what is the same for every launch */
} tw_fit_plan;

static inline bool tw_is_given(talweg_fit_array array)
{
    return array.host || array.device.buffer;
}

#endif
