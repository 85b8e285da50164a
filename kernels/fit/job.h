/* What the host tells a launch. This file is C and OpenCL C at once. */
#ifndef TW_FIT_JOB_H
#define TW_FIT_JOB_H

#ifdef __OPENCL_VERSION__
typedef uint uint32_t;
typedef ulong uint64_t;
#else
#include <stdint.h>
#endif

/* The values of talweg_fit_outcome, and one for a fit that a later launch goes on with. */
enum {
    FIT_CONVERGED,
    FIT_ITERATION_LIMIT,
    FIT_SINGULAR,
    FIT_STALLED,
    FIT_BAD_START,
    FIT_BAD_BOUNDS,
    FIT_BAD_DATA,
    FIT_TOO_FEW_POINTS,
    FIT_RUNNING
};

enum {
    FIT_X,
    FIT_Y,
    FIT_START,
    FIT_WEIGHTS,
    FIT_LOWER,
    FIT_UPPER,
    FIT_INPUTS
};

/* What a paused fit keeps beside its parameters. */
#define FIT_STATE_SIZE(unknowns) (3 + 3 * (unknowns))

typedef struct {
    uint64_t offsets[FIT_INPUTS]; /* of each input's first row in its buffer, in elements */
    uint32_t strides[FIT_INPUTS]; /* from row to row; 0 if all fits share one */
    uint32_t points;
    uint32_t first, count; /* the fits of this launch, or their places in the list of paused ones */
    uint32_t items;        /* the work-items that share them */
    uint32_t turns;        /* the iterations after which a fit pauses */
    uint32_t max_iterations;
    uint32_t absolute_weights;
    float ftol;
} tw_fit_job;

#endif
