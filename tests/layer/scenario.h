/* A scenario is a stretch of a user's program, which faults.c runs once for each call that can
 * fail. Its cost grows with the square of its length, so each is short. */
#ifndef TESTS_SCENARIO_H
#define TESTS_SCENARIO_H

#include <talweg/solve.h>

#include "support/harness.h"

enum {
    CALLERS_FLOATS = 64
};

/* Whatever a scenario leaves in the handles is released for it. */
typedef struct {
    const char *spec;
    talweg_device *device; /* lent, with the kernels of earlier runs compiled */
    cl_mem buffer;         /* lent: CALLERS_FLOATS ones */
    const char *path;      /* lent: a file to save to */

    talweg_device *own_device;
    talweg_optimizer *opt;
    talweg_solver *solver;
    talweg_checkpoint *file;
    cl_event event;

    float results[16]; /* the same as in a run without faults, unless a fault hit an ADVANCE */
} scene;

typedef struct {
    const char *name;
    void (*play)(scene *s);
    const char *spec;
    void (*prelude)(scene *s); /* played once before, without faults; may be NULL */
} scenario;

/* Each ends at a NULL name. */
extern const scenario optimizer_scenarios[], solver_scenarios[], fit_scenarios[];

/* Checks that the call failed if, and only if, the fault hit it. */
bool succeeded(talweg_status status, const char *call, bool may_stop_halfway);
/* Lets a call succeed in spite of the fault. */
talweg_status may_defer(talweg_status status);
/* Whether this run tries a failed call again, or gives up. */
bool tries_again(void);

#define ATTEMPT(call, may_stop_halfway)                                                            \
    while (!succeeded(call, #call, may_stop_halfway))                                              \
        if (!tries_again())                                                                        \
    return

/* A call that changes nothing if it fails. */
#define CALL(call) ATTEMPT(call, false)
/* The same, but it may also succeed, and leave what the fault interrupted to the next call. */
#define MOVE(call) CALL(may_defer(call))
/* A call that a failing driver can stop halfway. */
#define ADVANCE(call) ATTEMPT(call, true)

#endif
