#include "device/queue.h"

cl_command_queue tw_open_queue(const talweg_device *device)
{
    tw_dismiss_lingerer(device);
    return device->queue;
}

talweg_status tw_count_command(talweg_device *device, talweg_status status)
{
    device->enqueued++;
    return status;
}

talweg_status tw_flush(const talweg_device *device)
{
    return TW_CL(clFlush, device->queue);
}

talweg_status tw_finish(talweg_device *device)
{
    const uint64_t enqueued = device->enqueued;
    if (!tw_may_linger(device))
        TW_TRY(TW_CL(clFinish, device->queue));
    else if (enqueued != device->finished)
        TW_TRY(tw_cl_status(tw_finish_briskly(device), "clFinish"));
    device->finished = enqueued;
    return TALWEG_OK;
}

talweg_status tw_enqueue_barrier(talweg_device *device, cl_uint count, const cl_event *events)
{
    return count ? TW_ENQUEUE(clEnqueueBarrierWithWaitList, device, count, events, NULL)
                 : TALWEG_OK;
}

talweg_status tw_enqueue_marker(cl_event *out, talweg_device *device)
{
    return TW_ENQUEUE(clEnqueueMarkerWithWaitList, device, 0, NULL, out);
}

bool tw_has_ended(cl_event event)
{
    cl_int state;
    return clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL) ==
               CL_SUCCESS &&
           state <= CL_COMPLETE;
}

talweg_status tw_await(cl_event event)
{
    return TW_CL(clWaitForEvents, 1, &event);
}

void tw_drop_event(cl_event *event)
{
    if (*event)
        clReleaseEvent(*event);
    *event = NULL;
}

void tw_describe_cl_error(cl_int code, const char *call)
{
    tw_set_error("%s failed with OpenCL error %d", call, code);
    if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_RESOURCES)
        tw_append_error(": the device is out of memory or resources; free other buffers, or "
                        "store less with state_dtype=bf16, q8 or q4");
    else if (code == CL_OUT_OF_HOST_MEMORY)
        tw_append_error(": the host is out of memory");
    else if (code == CL_INVALID_EVENT_WAIT_LIST || code == CL_INVALID_CONTEXT)
        tw_append_error(": events and buffers must be live, and from the device's context");
}
