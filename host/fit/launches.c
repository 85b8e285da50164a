/* Nearly every fit ends within its first launch. The few that take long would keep the lanes beside
 * them waiting, so they pause, and the next round packs them together and gives them more turns.
 *
 * A display's watchdog resets a GPU whose launch takes about 2 s. So a launch is limited in the
 * instructions of one work-item, and on a GPU in those of all, to about 50 ms of a slow one. */
#include "fit/launches.h"

#include <stdlib.h>

#include "device/buffer.h"

enum {
    FIRST_TURNS = 20,
    TURNS_GROWTH = 4,
    ITEM_WORK = 1 << 23,
    MAX_TURN_WORK = 1 << 27, /* a launch cannot be shorter than one iteration */
    COMPUTE_UNIT_WORK = 1 << 28,
    FP64_COST = 4,      /* instructions that one in fp64 counts as */
    POINT_WORK = 50,    /* instructions for a point, besides the model and the normal equations */
    ITEMS_PER_CORE = 32 /* of a CPU, so that all its cores end at about the same time */
};

size_t tw_fit_work_items(const tw_fit_plan *plan, size_t fits)
{
    const size_t cores = plan->device->info.compute_units;
    return plan->lanes == 1 ? fits
                            : tw_min(tw_divide_up(fits, plan->lanes), cores * ITEMS_PER_CORE);
}

/* Roughly, the instructions of one iteration of one fit. */
static uint64_t work_of_turn(const tw_fit_plan *plan)
{
    const uint64_t n = plan->model.unknowns;
    const uint64_t work = plan->job.points * (plan->model.work + POINT_WORK + n * n) + n * n * n;
    return plan->real_bytes == sizeof(double) ? FP64_COST * work : work;
}

talweg_status tw_fit_check_work(const tw_fit_plan *plan)
{
    if (!plan->device->profile.gpu || work_of_turn(plan) <= MAX_TURN_WORK)
        return TALWEG_OK;
    return TW_FAIL(
        TALWEG_INVALID,
        "one iteration of this model on %u points could trip a GPU's watchdog; fit fewer "
        "points, or use a CPU device",
        (unsigned)plan->job.points);
}

/* Runs `count` fits for `turns` at most: the first ones, or those that `paused` lists. */
static talweg_status launch_round(const tw_fit_plan *plan, const tw_fit_chunk *chunk, cl_mem paused,
                                  size_t count, uint32_t turns)
{
    const uint64_t budget = (uint64_t)COMPUTE_UNIT_WORK * plan->device->info.compute_units;
    const size_t most =
        plan->lanes > 1
            ? count
            : tw_round_up(1 + budget / (work_of_turn(plan) * (turns + 1)), plan->kernel.group_size);
    tw_fit_job job = chunk->job;
    job.turns = turns;
    tw_argument arguments[FIT_INPUTS + TW_FIT_OUTPUTS + 4], *next = arguments;
    for (int i = 0; i < FIT_INPUTS; i++)
        *next++ = TW_ARGUMENT(chunk->inputs[i]);
    for (int i = 0; i < TW_FIT_OUTPUTS; i++)
        *next++ = TW_ARGUMENT(chunk->outputs[i]);
    *next++ = TW_ARGUMENT(chunk->state);
    *next++ = TW_ARGUMENT(chunk->stage);
    *next++ = TW_ARGUMENT(paused);
    *next = TW_ARGUMENT(job);
    for (job.first = 0; job.first < count; job.first += job.count) {
        job.count = (uint32_t)tw_min(most, count - job.first);
        job.items = (uint32_t)tw_fit_work_items(plan, job.count);
        TW_TRY(tw_kernel_launch(plan->device, &plan->kernel,
                                tw_divide_up(job.items, plan->kernel.group_size), arguments,
                                TW_COUNT(arguments)));
        /* A driver may join launches that it gets together, and the watchdog times them as one. */
        TW_TRY(tw_flush(plan->device));
    }
    return TALWEG_OK;
}

static talweg_status launch_rounds(const tw_fit_plan *plan, const tw_fit_chunk *chunk,
                                   uint8_t *outcomes, uint32_t *list)
{
    const uint64_t most_turns = tw_max(ITEM_WORK / work_of_turn(plan), 1);
    size_t count = chunk->fits;
    for (uint64_t done = 0, turns = FIRST_TURNS; count > 0; done += turns, turns *= TURNS_GROWTH) {
        if (done > plan->job.max_iterations)
            return TW_FAIL(TALWEG_DEVICE_ERROR, "%s did not run the fits", plan->device->info.name);
        turns = tw_min(turns, most_turns);
        if (done)
            TW_TRY(tw_write_bytes(plan->device, chunk->paused, 0, list, count * sizeof *list));
        TW_TRY(launch_round(plan, chunk, done ? chunk->paused : NULL, count, (uint32_t)turns));
        TW_TRY(
            tw_read_bytes(plan->device, chunk->outputs[TW_FIT_OUTCOMES], 0, outcomes, chunk->fits));
        count = 0;
        for (uint32_t fit = 0; fit < chunk->fits; fit++)
            if (outcomes[fit] == FIT_RUNNING)
                list[count++] = fit;
    }
    return TALWEG_OK;
}

talweg_status tw_fit_launch_all(const tw_fit_plan *plan, const tw_fit_chunk *chunk,
                                uint8_t *outcomes)
{
    uint32_t *list = malloc(chunk->fits * sizeof *list);
    if (!list)
        return TW_OUT_OF_MEMORY();
    const talweg_status status = launch_rounds(plan, chunk, outcomes, list);
    free(list);
    return status;
}
