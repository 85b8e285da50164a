#include "fit/chunks.h"

#include <stdlib.h>

#include "device/buffer.h"
#include "fit/launches.h"

enum {
    MAX_CHUNK_BYTES = 256 << 20
};

static size_t state_bytes(const tw_fit_plan *plan)
{
    return FIT_STATE_SIZE(plan->model.unknowns) * plan->real_bytes;
}

/* As kernels/fit/points.cl lays them out. */
static size_t staged_bytes(const tw_fit_plan *plan)
{
    const tw_fit_input *x = &plan->inputs[FIT_X];
    const size_t planes = 1 + tw_is_given(plan->inputs[FIT_WEIGHTS].array);
    return (planes * plan->job.points + (x->array.shared ? 0 : x->length)) * plan->real_bytes;
}

/* The device memory that a chunk takes for each fit, at most. */
static size_t bytes_per_fit(const tw_fit_plan *plan)
{
    size_t bytes = staged_bytes(plan) + state_bytes(plan) + sizeof(uint32_t);
    for (int i = 0; i < FIT_INPUTS; i++)
        if (plan->inputs[i].array.host)
            bytes += plan->job.strides[i] * plan->real_bytes;
    for (int i = 0; i < TW_FIT_OUTPUTS; i++)
        if (plan->outputs[i].host)
            bytes += plan->outputs[i].row_bytes;
    return bytes;
}

static talweg_status open_input(tw_fit_chunk *chunk, const tw_fit_plan *plan, int index,
                                size_t first)
{
    const tw_fit_input *input = &plan->inputs[index];
    const size_t offset = first * plan->job.strides[index];
    if (input->array.device.buffer) {
        TW_TRY(tw_retain_memory(input->array.device.buffer));
        chunk->inputs[index] = input->array.device.buffer;
        chunk->job.offsets[index] = input->array.device.offset + offset;
    }
    if (!input->array.host)
        return TALWEG_OK;
    const size_t rows = input->array.shared ? 1 : chunk->fits;
    return tw_create_memory(&chunk->inputs[index], plan->device,
                            plan->device->is_coherent ? CL_MEM_USE_HOST_PTR : CL_MEM_COPY_HOST_PTR,
                            rows * input->length * plan->real_bytes,
                            (char *)input->array.host + offset * plan->real_bytes);
}

static char *output_rows(const tw_fit_output *output, size_t first)
{
    return (char *)output->host + first * output->row_bytes;
}

/* A coherent device reads and writes the caller's arrays where they are. */
static talweg_status open_chunk(tw_fit_chunk *chunk, const tw_fit_plan *plan, size_t first)
{
    const talweg_device *device = plan->device;
    const bool in_place = device->is_coherent;
    for (int i = 0; i < FIT_INPUTS; i++)
        TW_TRY(open_input(chunk, plan, i, first));
    for (int i = 0; i < TW_FIT_OUTPUTS; i++) {
        const tw_fit_output *output = &plan->outputs[i];
        if (output->host)
            TW_TRY(tw_create_memory(&chunk->outputs[i], device, in_place ? CL_MEM_USE_HOST_PTR : 0,
                                    chunk->fits * output->row_bytes,
                                    in_place ? output_rows(output, first) : NULL));
    }
    /* PoCL would otherwise allocate at the first use, where it aborts if the host has no room. */
    const cl_mem_flags flags = device->info.type & CL_DEVICE_TYPE_CPU ? CL_MEM_ALLOC_HOST_PTR : 0;
    const size_t staged_fits = tw_fit_work_items(plan, chunk->fits) * plan->lanes;
    TW_TRY(tw_create_memory(&chunk->stage, device, flags, staged_fits * staged_bytes(plan), NULL));
    TW_TRY(tw_create_memory(&chunk->state, device, flags, chunk->fits * state_bytes(plan), NULL));
    return tw_create_memory(&chunk->paused, device, flags, chunk->fits * sizeof(uint32_t), NULL);
}

static talweg_status run_chunk(tw_fit_chunk *chunk, const tw_fit_plan *plan, size_t first)
{
    TW_TRY(open_chunk(chunk, plan, first));
    TW_TRY(tw_fit_launch_all(plan, chunk,
                             (uint8_t *)output_rows(&plan->outputs[TW_FIT_OUTCOMES], first)));
    if (plan->device->is_coherent)
        return TALWEG_OK;
    for (int i = 0; i < TW_FIT_OUTPUTS; i++)
        if (plan->outputs[i].host && i != TW_FIT_OUTCOMES)
            TW_TRY(tw_enqueue_read(plan->device, chunk->outputs[i], 0,
                                   output_rows(&plan->outputs[i], first),
                                   chunk->fits * plan->outputs[i].row_bytes, NULL));
    return tw_finish(plan->device);
}

static void close_chunk(tw_fit_chunk *chunk)
{
    for (int i = 0; i < FIT_INPUTS; i++)
        tw_release_memory(chunk->inputs[i]);
    for (int i = 0; i < TW_FIT_OUTPUTS; i++)
        tw_release_memory(chunk->outputs[i]);
    tw_release_memory(chunk->stage);
    tw_release_memory(chunk->state);
    tw_release_memory(chunk->paused);
}

talweg_status tw_fit_in_chunks(const tw_fit_plan *plan)
{
    talweg_device *device = plan->device;
    const uint64_t left = device->info.memory - tw_min(device->allocated, device->info.memory);
    const uint64_t room = tw_min(tw_min(left / 4, device->info.max_allocation), MAX_CHUNK_BYTES);
    const size_t batch_bytes = plan->lanes * bytes_per_fit(plan);
    TW_TRY(tw_check_room(device, batch_bytes, "a fit"));
    const size_t most = tw_max(room / batch_bytes, 1) * plan->lanes;

    talweg_status status = TALWEG_OK;
    for (size_t first = 0; first < plan->fits && status == TALWEG_OK; first += most) {
        tw_fit_chunk chunk = {tw_min(most, plan->fits - first), plan->job};
        status = run_chunk(&chunk, plan, first);
        if (status != TALWEG_OK)
            tw_finish(device);
        close_chunk(&chunk);
    }
    return status;
}
