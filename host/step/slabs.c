#include "step/slabs.h"

/* A transfer between a buffer and the very memory behind it is OpenCL's way to make the two agree.
 * It copies nothing on a device that shares the host's memory. */
static talweg_status transfer(const tw_step *step, bool to_device)
{
    for (const tw_updater *updater = step->updaters; updater && !step->device->is_coherent;
         updater = updater->next)
        for (unsigned role = 0; role < ROLE_COUNT; role++) {
            const tw_buffer *own = &updater->bank.roles[role];
            if (own->slab && to_device)
                TW_TRY(tw_enqueue_write(step->device, own->handle, 0, own->slab, own->bytes, NULL));
            else if (own->slab)
                TW_TRY(tw_enqueue_read(step->device, own->handle, 0, own->slab, own->bytes, NULL));
        }
    return TALWEG_OK;
}

talweg_status tw_take_slabs(tw_step *step)
{
    if (step->slabs.takers++ > 0 || step->slabs.arrived)
        return TALWEG_OK;
    const talweg_status status = transfer(step, true);
    step->slabs.arrived = status == TALWEG_OK;
    return status;
}

talweg_status tw_return_slabs(tw_step *step, talweg_status status)
{
    if (--step->slabs.takers > 0 || !step->slabs.allocator.allocate)
        return status;
    const talweg_status sent = step->slabs.arrived ? transfer(step, false) : TALWEG_OK;
    const talweg_status finished = tw_finish(step->device);
    step->slabs.arrived &= sent != TALWEG_OK || finished != TALWEG_OK;
    return status != TALWEG_OK ? status : sent != TALWEG_OK ? sent : finished;
}
