/* Commands wait behind a gate, which is a barrier on a user event. A flush ends the batch behind a
 * gate, and the host's next wait or poll opens the gates of all flushed batches. */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "discrete/parts.h"

typedef struct entry {
    struct entry *next;
    cl_command_queue queue;
    cl_event event; /* retained */
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *gates, *flushed_gates, *unflushed_commands;

static void push(entry **list, cl_command_queue queue, cl_event event)
{
    entry *added = malloc(sizeof *added);
    if (!added)
        abort();
    *added = (entry){*list, queue, event};
    *list = added;
}

/* The link to the entry of `queue` or of `event`, or else the list's end. */
static entry **find(entry **list, cl_command_queue queue, cl_event event)
{
    while (*list && (*list)->queue != queue && (*list)->event != event)
        list = &(*list)->next;
    return list;
}

static cl_event take(entry **link)
{
    const entry taken = **link;
    free(*link);
    *link = taken.next;
    return taken.event;
}

static cl_command_queue unflushed_queue_of(cl_event event)
{
    const entry *command = *find(&unflushed_commands, NULL, event);
    return command ? command->queue : NULL;
}

static void flush(cl_command_queue queue)
{
    entry **gate = find(&gates, queue, NULL);
    if (*gate)
        push(find(&flushed_gates, NULL, NULL), queue, take(gate));
    for (entry **link = &unflushed_commands; *(link = find(link, queue, NULL));)
        card_driver->clReleaseEvent(take(link));
}

static void start_flushed(void)
{
    while (flushed_gates) {
        cl_event gate = take(&flushed_gates);
        card_driver->clSetUserEventStatus(gate, CL_COMPLETE);
        card_driver->clReleaseEvent(gate);
    }
}

static cl_int hold_back(cl_command_queue queue, cl_uint n, const cl_event *list)
{
    for (cl_uint i = 0; list && i < n; i++)
        if (unflushed_queue_of(list[i]) && unflushed_queue_of(list[i]) != queue) {
            fputs("discrete card: a command waits for another queue, which was not flushed\n",
                  stderr);
            return CL_INVALID_EVENT_WAIT_LIST;
        }
    if (*find(&gates, queue, NULL))
        return CL_SUCCESS;
    cl_context context;
    const cl_int code = card_driver->clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT,
                                                           sizeof(cl_context), &context, NULL);
    if (code != CL_SUCCESS)
        return code;
    push(&gates, queue, card_driver->clCreateUserEvent(context, NULL));
    return card_driver->clEnqueueBarrierWithWaitList(queue, 1, &gates->event, NULL);
}

static cl_int on_clWaitForEvents(cl_uint n, const cl_event *list)
{
    pthread_mutex_lock(&lock);
    for (cl_uint i = 0; list && i < n; i++)
        flush(unflushed_queue_of(list[i]));
    start_flushed();
    pthread_mutex_unlock(&lock);
    return card_driver->clWaitForEvents(n, list);
}

/* The driver never blocks in an enqueue, or another thread's gate could get ahead of the command.
 */
static cl_int conclude(cl_event done, bool blocks, cl_event *event)
{
    const cl_int code = blocks ? on_clWaitForEvents(1, &done) : CL_SUCCESS;
    if (event)
        *event = done;
    else
        card_driver->clReleaseEvent(done);
    return code;
}

/* Each row gives a function, whether it blocks, its parameters, and the driver's arguments. */
/* clang-format off */
#define EACH_ENQUEUE(X)                                                                            \
    X(clEnqueueNDRangeKernel, false,                                                               \
      (cl_command_queue q, cl_kernel a, cl_uint b, const size_t *c, const size_t *d,               \
       const size_t *e, WAIT_LIST), q, a, b, c, d, e)                                              \
    X(clEnqueueReadBuffer, b,                                                                      \
      (cl_command_queue q, cl_mem a, cl_bool b, size_t c, size_t d, void *e, WAIT_LIST),           \
      q, a, CL_FALSE, c, d, e)                                                                     \
    X(clEnqueueWriteBuffer, b,                                                                     \
      (cl_command_queue q, cl_mem a, cl_bool b, size_t c, size_t d, const void *e, WAIT_LIST),     \
      q, a, CL_FALSE, c, d, e)                                                                     \
    X(clEnqueueCopyBuffer, false,                                                                  \
      (cl_command_queue q, cl_mem a, cl_mem b, size_t c, size_t d, size_t e, WAIT_LIST),           \
      q, a, b, c, d, e)                                                                            \
    X(clEnqueueFillBuffer, false,                                                                  \
      (cl_command_queue q, cl_mem a, const void *b, size_t c, size_t d, size_t e, WAIT_LIST),      \
      q, a, b, c, d, e)                                                                            \
    X(clEnqueueBarrierWithWaitList, false, (cl_command_queue q, WAIT_LIST), q)                     \
    X(clEnqueueMarkerWithWaitList, false, (cl_command_queue q, WAIT_LIST), q)
/* clang-format on */

#define DEFINE_ENQUEUE(name, blocks, parameters, ...)                                              \
    static cl_int on_##name parameters                                                             \
    {                                                                                              \
        cl_event done = NULL;                                                                      \
        pthread_mutex_lock(&lock);                                                                 \
        cl_int code = hold_back(q, n, list);                                                       \
        if (code == CL_SUCCESS)                                                                    \
            code = card_driver->name(__VA_ARGS__, n, list, &done);                                 \
        if (code == CL_SUCCESS && card_driver->clRetainEvent(done) == CL_SUCCESS)                  \
            push(&unflushed_commands, q, done);                                                    \
        pthread_mutex_unlock(&lock);                                                               \
        return code == CL_SUCCESS ? conclude(done, blocks, event) : code;                          \
    }

EACH_ENQUEUE(DEFINE_ENQUEUE)

static cl_int on_clFlush(cl_command_queue queue)
{
    pthread_mutex_lock(&lock);
    flush(queue);
    pthread_mutex_unlock(&lock);
    return card_driver->clFlush(queue);
}

static cl_int on_clFinish(cl_command_queue queue)
{
    cl_event done;
    const cl_int code = on_clEnqueueMarkerWithWaitList(queue, 0, NULL, &done);
    return code == CL_SUCCESS ? conclude(done, true, NULL) : code;
}

/* Releasing a queue flushes it. */
static cl_int on_clReleaseCommandQueue(cl_command_queue queue)
{
    on_clFlush(queue);
    return card_driver->clReleaseCommandQueue(queue);
}

static cl_int on_clGetEventInfo(cl_event event, cl_event_info key, size_t size, void *value,
                                size_t *used)
{
    const cl_int code = card_driver->clGetEventInfo(event, key, size, value, used);
    if (code != CL_SUCCESS || !value || key != CL_EVENT_COMMAND_EXECUTION_STATUS)
        return code;
    pthread_mutex_lock(&lock);
    if (unflushed_queue_of(event))
        *(cl_int *)value = CL_QUEUED;
    else
        start_flushed();
    pthread_mutex_unlock(&lock);
    return code;
}

#define HOOK(name, ...) .name = on_##name,

const cl_icd_dispatch card_delayed = {.clFlush = on_clFlush,
                                      .clFinish = on_clFinish,
                                      .clWaitForEvents = on_clWaitForEvents,
                                      .clGetEventInfo = on_clGetEventInfo,
                                      .clReleaseCommandQueue = on_clReleaseCommandQueue,
                                      EACH_ENQUEUE(HOOK)};
