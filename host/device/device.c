#include "device/device.h"

#include <stdlib.h>
#include <string.h>

#include "device/buffer.h"
#include "device/kernel.h"
#include "device/pinning.h"

static talweg_status create_queue(talweg_device *device)
{
    cl_int code;
    device->context = clCreateContext(NULL, 1, &device->info.id, NULL, NULL, &code);
    TW_TRY(tw_cl_status(code, "clCreateContext"));
    device->queue = clCreateCommandQueue(device->context, device->info.id, 0, &code);
    TW_TRY(tw_cl_status(code, "clCreateCommandQueue"));
    if (!tw_can_pin_workers(&device->info))
        return TALWEG_OK;
    TW_TRY(tw_pin_workers(device));
    return device->profile.gpu ? TALWEG_OK : tw_linger_create(device);
}

static talweg_status adopt_queue(talweg_device *device, cl_command_queue queue)
{
    cl_context context;
    TW_TRY(
        TW_CL(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL));
    TW_TRY(TW_CL(clRetainContext, context));
    device->context = context;
    TW_TRY(TW_CL(clRetainCommandQueue, queue));
    device->queue = queue;
    return TALWEG_OK;
}

static void CL_CALLBACK do_nothing(cl_mem buffer, void *user)
{
    (void)buffer, (void)user;
}

/* OpenCL promises nothing here. PoCL's drivers for the CPU hand a kernel the pointer itself, but
 * its remote driver copies, so a write must be seen to arrive without a read. The GPU's profile
 * keeps a card's transfers, so that they can be tested. */
static talweg_status probe_coherence(talweg_device *device)
{
    if (strcmp(device->info.platform, "Portable Computing Language") != 0 ||
        !(device->info.type & CL_DEVICE_TYPE_CPU) || device->profile.gpu)
        return TALWEG_OK;
    cl_uint devices;
    TW_TRY(TW_CL(clGetContextInfo, device->context, CL_CONTEXT_NUM_DEVICES, sizeof devices,
                 &devices, NULL));
    uint8_t bytes[] = {1, 1};
    cl_mem buffer;
    TW_TRY(tw_create_memory(&buffer, device, CL_MEM_USE_HOST_PTR, 1, &bytes[1]));
    const uint8_t zero = 0;
    const talweg_status status = TW_CL(clEnqueueWriteBuffer, device->pinning_queue, buffer, CL_TRUE,
                                       0, 1, &zero, 0, NULL, NULL);
    /* Such a device's buffers free their memory in a callback, which Wine cannot pass on. */
    const cl_int code = clSetMemObjectDestructorCallback(buffer, do_nothing, NULL);
    device->is_coherent = devices == 1 && bytes[1] == 0 && code == CL_SUCCESS;
    tw_release_memory(buffer);
    if (status != TALWEG_OK || code == CL_INVALID_OPERATION)
        return status;
    return tw_cl_status(code, "clSetMemObjectDestructorCallback");
}

/* With a NULL `queue`, the device gets a context and a queue of its own. */
static talweg_status open_device(talweg_device **out, const tw_device_info *info,
                                 cl_command_queue queue)
{
    talweg_device *device = calloc(1, sizeof *device);
    if (!device)
        return TW_OUT_OF_MEMORY();
    *device = (talweg_device){.info = *info, .references = 1, .lock = TW_UNLOCKED};
    talweg_status status = tw_profile_choose(device);
    if (status == TALWEG_OK)
        status = queue ? adopt_queue(device, queue) : create_queue(device);
    if (status == TALWEG_OK)
        status = tw_uploads_create(device);
    if (status == TALWEG_OK)
        status = probe_coherence(device);
    if (status == TALWEG_OK)
        *out = device;
    else
        talweg_device_close(device);
    return status;
}

talweg_status tw_device_open_in_turn(talweg_device **out, const char *selector, size_t turn)
{
    tw_device_info info;
    TW_TRY(tw_device_choose(&info, selector, turn));
    return open_device(out, &info, NULL);
}

talweg_status talweg_device_open(talweg_device **out, const char *selector)
{
    TW_REQUIRE(out);
    *out = NULL;
    return tw_device_open_in_turn(out, selector, 0);
}

talweg_status talweg_device_from_queue(talweg_device **out, cl_command_queue queue)
{
    TW_REQUIRE(out);
    *out = NULL;
    TW_REQUIRE(queue);
    cl_command_queue_properties properties;
    TW_TRY(TW_CL(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties,
                 NULL));
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return TW_FAIL(TALWEG_INVALID, "the queue is out-of-order; give Talweg an in-order queue "
                                       "in the same context, and link the two with events");
    cl_device_id id;
    TW_TRY(TW_CL(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &id, NULL));
    tw_device_info info;
    TW_TRY(tw_device_query(&info, id));
    if (info.flaw)
        return TW_FAIL(TALWEG_NO_DEVICE, "%s %s; give a queue of another device", info.name,
                       info.flaw);
    return open_device(out, &info, queue);
}

talweg_device *tw_device_retain(talweg_device *device)
{
    device->references++;
    return device;
}

void talweg_device_close(talweg_device *device)
{
    if (!device || --device->references > 0)
        return;
    if (device->queue)
        clFinish(tw_open_queue(device));
    tw_uploads_free(device);
    tw_programs_free(device);
    while (device->rules) {
        tw_registry_entry *rule = device->rules;
        device->rules = rule->next;
        rule->destroy(rule);
    }
    if (device->queue)
        clReleaseCommandQueue(device->queue);
    if (device->context)
        clReleaseContext(device->context);
    free(device->linger);
    free(device);
}

const char *talweg_device_name(const talweg_device *device)
{
    return device ? device->info.name : "";
}

cl_command_queue talweg_device_queue(const talweg_device *device)
{
    return device ? tw_share_queue(device) : NULL;
}

cl_context talweg_device_context(const talweg_device *device)
{
    return device ? device->context : NULL;
}

cl_device_id talweg_device_id(const talweg_device *device)
{
    return device ? device->info.id : NULL;
}
