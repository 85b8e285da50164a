/* Fails call 1, then call 2, and so on until a run meets no fault. The layer counts leaked handles,
 * and LeakSanitizer, which this program is linked with, leaked bytes. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "layer/heap.h"
#include "layer/layer.h"
#include "layer/scenario.h"

typedef struct {
    const char *name;
    void (*fail_call)(long nth);
    const char *(*failed_call)(void);
    bool stops_work_halfway;
} fault_source;

static const fault_source driver_faults = {"OpenCL calls", layer_fail_call, layer_failed_call,
                                           true};
static const fault_source heap_faults = {"allocations", heap_fail_call, heap_failed_call, false};

static struct {
    const scenario *scenario;
    const fault_source *source;
    char path[32];
    long nth;
    bool retries;
    bool fault_seen, stopped_halfway;
} run;

/* Unlike ck_assert, this costs nothing while it holds. */
static void require(bool holds, const char *what, const char *complaint)
{
    if (holds)
        return;
    const char *failed = run.source->failed_call();
    run.source->fail_call(0);
    ck_abort_msg("%s, failing call %ld (%s): %s %s; the last error is: %s", run.scenario->name,
                 run.nth, failed ? failed : "not reached", what, complaint, talweg_last_error());
}

bool tries_again(void)
{
    return run.retries;
}

talweg_status may_defer(talweg_status status)
{
    run.fault_seen |= status == TALWEG_OK && run.source->failed_call();
    return status;
}

bool succeeded(talweg_status status, const char *call, bool may_stop_halfway)
{
    const char *fault = run.fault_seen ? NULL : run.source->failed_call();
    run.fault_seen |= fault != NULL;
    if (status == TALWEG_OK) {
        /* An event that cannot be polled counts as pending, which costs nothing but time. */
        require(!fault || strcmp(fault, "clGetEventInfo") == 0, call, "hid the fault");
        return true;
    }
    require(fault, call, "failed without a fault");
    require(status == TALWEG_NO_MEMORY ||
                (run.source == &driver_faults &&
                 (status == TALWEG_DEVICE_ERROR || status == TALWEG_CALLBACK_ERROR)),
            call, "blamed something else");
    run.stopped_halfway = may_stop_halfway && run.source->stops_work_halfway;
    return false;
}

static void release(scene *s)
{
    if (s->event)
        clReleaseEvent(s->event);
    talweg_checkpoint_close(s->file);
    talweg_solver_destroy(s->solver);
    talweg_optimizer_destroy(s->opt);
    talweg_device_close(s->own_device);
}

/* Returns whether the fault was reached. */
static bool play(scene *s, talweg_device *device, long nth, bool retries)
{
    float ones[CALLERS_FLOATS];
    for (size_t i = 0; i < COUNT(ones); i++)
        ones[i] = 1;
    *s = (scene){run.scenario->spec, device, .path = run.path};
    s->buffer = clCreateBuffer(talweg_device_context(device), CL_MEM_COPY_HOST_PTR, sizeof ones,
                               ones, NULL);
    run.nth = nth;
    run.retries = retries;
    run.fault_seen = run.stopped_halfway = false;

    run.source->fail_call(nth);
    run.scenario->play(s);
    release(s);
    const bool reached = run.source->failed_call();
    run.source->fail_call(0); /* the number of calls varies with timing, so one may be left over */
    clReleaseMemObject(s->buffer);
    return reached;
}

static bool same_results(const scene *a, const scene *b)
{
    for (size_t i = 0; i < COUNT(a->results); i++)
        if (a->results[i] != b->results[i])
            return false;
    return true;
}

static void fail_each_call(const scenario *chosen, const fault_source *source)
{
    snprintf(run.path, sizeof run.path, "/tmp/talweg-faults-XXXXXX");
    ck_assert_int_eq(close(mkstemp(run.path)), 0);
    run.source = source;
    talweg_device *device;
    OK(talweg_device_open(&device, NULL));
    scene clean, faulty;
    run.scenario = &(scenario){chosen->name, chosen->prelude, chosen->spec};
    if (chosen->prelude)
        play(&clean, device, 0, false);
    run.scenario = chosen;
    play(&clean, device, 0, false);

    long nth = 1;
    for (; play(&faulty, device, nth, false); nth++) {
        play(&faulty, device, nth, true);
        require(run.stopped_halfway || same_results(&faulty, &clean), "trying again",
                "gave other results");
    }
    talweg_device_close(device);
    ck_assert_int_eq(remove(run.path), 0);
    ck_assert_int_gt(nth, 1);
    ck_assert_msg(layer_live_handles() == 0, "%s leaks %ld handles", chosen->name,
                  layer_live_handles());
    printf("%s: %ld %s\n", chosen->name, nth - 1, source->name);
}

static const scenario *scenario_at(int index)
{
    const scenario *const tables[] = {optimizer_scenarios, solver_scenarios, fit_scenarios};
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const scenario *row = tables[i]; row->name; row++)
            if (index-- == 0)
                return row;
    return NULL;
}

START_TEST(a_failed_opencl_call_is_an_error_and_leaks_nothing)
{
    fail_each_call(scenario_at(_i), &driver_faults);
}
END_TEST

START_TEST(a_failed_allocation_is_an_error_and_leaks_nothing)
{
    fail_each_call(scenario_at(_i), &heap_faults);
}
END_TEST

void add_tests(Suite *suite)
{
    for (int i = 0; scenario_at(i); i++) {
        TCase *faults = add_case(suite, scenario_at(i)->name, "");
        tcase_add_checked_fixture(faults, layer_install, NULL);
        tcase_add_loop_test(faults, a_failed_opencl_call_is_an_error_and_leaks_nothing, i, i + 1);
        tcase_add_loop_test(faults, a_failed_allocation_is_an_error_and_leaks_nothing, i, i + 1);
    }
}
