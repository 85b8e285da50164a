#include "device/queue.h"

talweg_status tw_flush(const talweg_device *device)
{
    return TW_CL(clFlush, device->queue);
}

talweg_status tw_finish(talweg_device *device)
{
    const uint64_t enqueued = device->enqueued;
    TW_TRY(TW_CL(clFinish, device->queue));
    device->finished = enqueued;
    return TALWEG_OK;
}

talweg_status tw_enqueue_barrier(const talweg_device *device, cl_uint count, const cl_event *events)
{
    return count ? TW_CL(clEnqueueBarrierWithWaitList, device->queue, count, events, NULL)
                 : TALWEG_OK;
}

talweg_status tw_enqueue_marker(cl_event *out, const talweg_device *device)
{
    return TW_CL(clEnqueueMarkerWithWaitList, device->queue, 0, NULL, out);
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
