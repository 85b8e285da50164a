#include "device/linger.h"

#include <stdlib.h>

/* In nanoseconds. */
enum {
    LINGER = 500000,    /* a worker waits this long for the next commands */
    SHORT_WAIT = 80000, /* longer work is better shared with the worker on the caller's core */
    LONGEST_PAUSE = 200000000
};

enum {
    TURNS = 256,
    /* After spinning in vain, as on a busy machine, it pauses for this many times that wait. */
    PAUSE_PER_WAIT = 10
};

/* Several threads may wait at once. Whoever takes a later ticket waits for more commands. */
struct tw_linger {
    atomic_bool is_shared;
    atomic_uint_least64_t issued, reached, dismissed; /* tickets */
    atomic_uint_least64_t brisk_until, paused_until;  /* times */
};

typedef struct {
    struct tw_linger *state;
    uint64_t ticket;
    int callers_core;
} lingerer;

talweg_status tw_linger_create(talweg_device *device)
{
    device->linger = calloc(1, sizeof *device->linger);
    return device->linger ? TALWEG_OK : TW_OUT_OF_MEMORY();
}

/* Spins for a few microseconds at most. */
static bool reaches(const atomic_uint_least64_t *counter, uint64_t ticket)
{
    for (int turn = 0; turn < TURNS && *counter < ticket; turn++)
        tw_pause();
    return *counter >= ticket;
}

/* It gives way to any other thread, such as one of the BLAS that the caller is waiting for. */
static void CL_CALLBACK linger(void *argument)
{
    const lingerer *self = argument;
    self->state->reached = self->ticket;
    const uint64_t end = tw_nanoseconds() + (tw_current_core() == self->callers_core ? 0 : LINGER);
    while (tw_nanoseconds() < end && !reaches(&self->state->dismissed, self->ticket))
        tw_yield();
}

/* Whether it has started by the `end`. If the driver refuses it, clFinish must still wait. */
static bool await_lingerer(const talweg_device *device, uint64_t end)
{
    struct tw_linger *state = device->linger;
    lingerer next = {state, ++state->issued, tw_current_core()};
    if (clEnqueueNativeKernel(device->queue, linger, &next, sizeof next, 0, NULL, NULL, 0, NULL,
                              NULL) != CL_SUCCESS)
        return false;
    state->dismissed = next.ticket - 1;
    while (!reaches(&state->reached, next.ticket))
        if (tw_nanoseconds() > end)
            return false;
    return true;
}

cl_int tw_finish_briskly(const talweg_device *device)
{
    struct tw_linger *state = device->linger;
    const uint64_t start = tw_nanoseconds();
    const bool spins = start < state->brisk_until && start > state->paused_until;
    const bool has_ended = spins && await_lingerer(device, start + SHORT_WAIT);
    if (!has_ended)
        tw_dismiss_lingerer(device);
    const cl_int code = has_ended ? CL_SUCCESS : clFinish(device->queue);
    const uint64_t end = tw_nanoseconds(), waited = end - start;
    state->brisk_until = has_ended || waited < SHORT_WAIT ? end + LINGER : 0;
    if (spins && !has_ended)
        state->paused_until = end + tw_min(PAUSE_PER_WAIT * waited, LONGEST_PAUSE);
    return code;
}

void tw_dismiss_lingerer(const talweg_device *device)
{
    if (device->linger)
        device->linger->dismissed = device->linger->issued;
}

cl_command_queue tw_share_queue(const talweg_device *device)
{
    if (device->linger)
        device->linger->is_shared = true;
    tw_dismiss_lingerer(device);
    return device->queue;
}

bool tw_may_linger(const talweg_device *device)
{
    return device->linger && !device->linger->is_shared;
}
