#include "solve/call.h"

#include <stdlib.h>

static const char *const callback_names[TW_CALLBACK_KINDS] = {
    [TALWEG_OBJECTIVE] = "TALWEG_OBJECTIVE",
    [TALWEG_PRODUCT] = "TALWEG_PRODUCT",
    [TALWEG_HESSIAN] = "TALWEG_HESSIAN",
    [TALWEG_RESIDUALS] = "TALWEG_RESIDUALS",
    [TALWEG_JACOBIAN] = "TALWEG_JACOBIAN",
    [TALWEG_JACOBIAN_PRODUCT] = "TALWEG_JACOBIAN_PRODUCT",
    [TALWEG_TRANSPOSED_PRODUCT] = "TALWEG_TRANSPOSED_PRODUCT",
};

/* What a kind of call adds to the report, and the elements of its `vector` and `out`. */
typedef struct {
    uint64_t *count;
    size_t vector, out;
} call_shape;

static call_shape shape_of(talweg_solver *solver, talweg_callback_kind kind)
{
    talweg_report *report = &solver->report;
    const size_t n = solver->space.size, m = (size_t)tw_option_or(&solver->spec, "residuals", 0);
    const call_shape shapes[TW_CALLBACK_KINDS] = {
        [TALWEG_OBJECTIVE] = {&report->evaluations, 0, n},
        [TALWEG_PRODUCT] = {&report->products, n, n},
        [TALWEG_HESSIAN] = {&report->hessians, 0, n * n},
        [TALWEG_RESIDUALS] = {&report->evaluations, 0, m},
        [TALWEG_JACOBIAN] = {&report->hessians, 0, m * n},
        [TALWEG_JACOBIAN_PRODUCT] = {&report->products, n, m},
        [TALWEG_TRANSPOSED_PRODUCT] = {&report->products, m, n},
    };
    return shapes[kind];
}

static talweg_status set_callback(talweg_solver *solver, talweg_callback_kind kind,
                                  talweg_callback function, void *user, bool on_host)
{
    TW_TRY(tw_check_idle(solver));
    if ((unsigned)kind >= TW_CALLBACK_KINDS)
        return TW_FAIL(TALWEG_INVALID, "%s: %d is no talweg_callback_kind", solver->spec.owner,
                       (int)kind);
    tw_callback *callback = &solver->callbacks[kind];
    callback->function = function;
    callback->user = user;
    callback->on_host = on_host && function;
    tw_solver_restart(solver);
    return TALWEG_OK;
}

talweg_status talweg_solver_set_callback(talweg_solver *solver, talweg_callback_kind kind,
                                         talweg_callback callback, void *user)
{
    TW_REQUIRE(solver);
    return set_callback(solver, kind, callback, user, false);
}

talweg_status talweg_solver_set_host_callback(talweg_solver *solver, talweg_callback_kind kind,
                                              talweg_callback callback, void *user)
{
    TW_REQUIRE(solver);
    return set_callback(solver, kind, callback, user, true);
}

static talweg_status reserve(void **memory, size_t bytes)
{
    if (bytes > 0 && !*memory)
        *memory = calloc(bytes, 1);
    return bytes == 0 || *memory ? TALWEG_OK : TW_OUT_OF_MEMORY();
}

static talweg_status enqueue_point(talweg_solver *solver, tw_buffer x)
{
    const size_t bytes = solver->space.size * solver->space.element_bytes;
    solver->host_x_serial = 0;
    TW_TRY(reserve(&solver->host_x, bytes));
    return tw_enqueue_read(solver->space.device, x.handle, 0, solver->host_x, bytes, NULL);
}

talweg_status tw_prefetch(talweg_solver *solver, tw_buffer x)
{
    if (!solver->callbacks[solver->method->main_callback].on_host || solver->method->is_linear ||
        solver->space.device->is_coherent)
        return TALWEG_OK;
    TW_TRY(enqueue_point(solver, x));
    solver->host_x_serial = x.serial;
    return TALWEG_OK;
}

/* On a coherent device, a host callback works on the buffers themselves. */
static talweg_status expose(talweg_call *call, const tw_space *space)
{
    char *x, *vector = NULL, *out;
    TW_TRY(tw_reach_memory(&x, space->device, call->x.buffer));
    TW_TRY(tw_reach_memory(&out, space->device, call->out.buffer));
    if (call->vector.buffer)
        TW_TRY(tw_reach_memory(&vector, space->device, call->vector.buffer));
    call->host_x = x;
    call->host_vector = vector;
    call->host_out = out;
    return TALWEG_OK;
}

static talweg_status copy_to_host(talweg_call *call, talweg_solver *solver, tw_callback *callback,
                                  call_shape shape, tw_buffer x)
{
    const tw_space *space = &solver->space;
    TW_TRY(reserve(&callback->host_out, shape.out * space->element_bytes));
    TW_TRY(reserve(&callback->host_vector, shape.vector * space->element_bytes));
    const bool lacks_x = solver->host_x_serial != x.serial;
    if (lacks_x)
        TW_TRY(enqueue_point(solver, x));
    if (shape.vector > 0)
        TW_TRY(tw_read_bytes(space->device, call->vector.buffer, 0, callback->host_vector,
                             shape.vector * space->element_bytes));
    else if (lacks_x)
        TW_TRY(tw_finish(space->device));
    call->host_x = solver->host_x;
    call->host_vector = callback->host_vector;
    call->host_out = callback->host_out;
    return TALWEG_OK;
}

static talweg_status count_call(talweg_solver *solver, uint64_t *count)
{
    if (solver->iterating && count == shape_of(solver, solver->method->main_callback).count &&
        (double)*count >= tw_solver_option(solver, "max_evaluations")) {
        solver->interruption = TALWEG_EVALUATION_LIMIT;
        return TALWEG_CALLBACK_ERROR;
    }
    ++*count;
    return TALWEG_OK;
}

static talweg_status call_with_shape(double *value, talweg_solver *solver,
                                     talweg_callback_kind kind, call_shape shape, tw_buffer x,
                                     tw_buffer vector, tw_buffer out)
{
    const tw_space *space = &solver->space;
    tw_callback *callback = &solver->callbacks[kind];
    if (!callback->function)
        return TW_FAIL(TALWEG_INVALID, "%s needs a %s callback; see talweg_solver_set_callback",
                       solver->spec.owner, callback_names[kind]);
    /* A callback on the host has no reason to enqueue anything, and loses only time if it does. */
    cl_command_queue queue =
        callback->on_host ? space->device->queue : tw_share_queue(space->device);
    talweg_call call = {queue, space->size, {x.handle}, {vector.handle}, {out.handle}, NAN};
    const bool copies = callback->on_host && !space->device->is_coherent;
    if (callback->on_host)
        TW_TRY(copies ? copy_to_host(&call, solver, callback, shape, x) : expose(&call, space));
    TW_TRY(count_call(solver, shape.count));

    solver->busy = true;
    const talweg_reply reply = callback->function(&call, callback->user);
    solver->busy = false;
    if (reply == TALWEG_STOP)
        solver->interruption = TALWEG_STOPPED;
    if (reply != TALWEG_CONTINUE)
        return TW_FAIL(TALWEG_CALLBACK_ERROR, "%s: the %s callback %s", solver->spec.owner,
                       callback_names[kind], reply == TALWEG_STOP ? "asked to stop" : "failed");
    if (value)
        *value = call.value;
    if (!copies)
        return TALWEG_OK;
    /* The next call's input is read after this, so that call cannot overwrite it too soon. */
    return tw_enqueue_write(space->device, out.handle, 0, callback->host_out,
                            shape.out * space->element_bytes, NULL);
}

talweg_status tw_call(double *value, talweg_solver *solver, talweg_callback_kind kind, tw_buffer x,
                      tw_buffer vector, tw_buffer out)
{
    return call_with_shape(value, solver, kind, shape_of(solver, kind), x, vector, out);
}

talweg_status tw_call_for_difference(talweg_solver *solver, tw_buffer x, tw_buffer out)
{
    call_shape shape = shape_of(solver, TALWEG_RESIDUALS);
    shape.count = &solver->report.products;
    return call_with_shape(NULL, solver, TALWEG_RESIDUALS, shape, x, (tw_buffer){0}, out);
}

void tw_close_callbacks(talweg_solver *solver)
{
    if (solver->host_x)
        tw_finish(solver->space.device); /* a failure may have left a transfer under way */
    free(solver->host_x);
    for (size_t i = 0; i < TW_CALLBACK_KINDS; i++) {
        free(solver->callbacks[i].host_vector);
        free(solver->callbacks[i].host_out);
    }
}
