/* Joining after talweg_allocate. Each updater is built again for its shares, and takes over the
 * buffers that the caller may have views of. */
#include <stdlib.h>

#include "shard/shard.h"

/* In the order of the tensors, and with room for the places that they have now. */
static talweg_status plan_again(tw_updater **out, talweg_optimizer *opt, const tw_bank *old)
{
    talweg_tensor **tensors = malloc(old->tensor_count * sizeof(talweg_tensor *));
    if (!tensors)
        return TW_OUT_OF_MEMORY();
    size_t count = 0;
    for (size_t i = 0; i < opt->allocated_count; i++)
        if (opt->tensors[i]->bank == old)
            tensors[count++] = opt->tensors[i];
    const talweg_status status = tw_plan_updaters(out, tw_model_of(opt), tensors, count);
    free(tensors);
    for (unsigned role = 0; *out && role < BINDABLE_ROLES; role++)
        tw_bank_inherit(&(*out)->bank, old, role);
    return status;
}

static talweg_status take_state(tw_communicator *comm, const talweg_tensor *tensor,
                                const talweg_tensor *old)
{
    for (unsigned role = BINDABLE_ROLES; role < ROLE_COUNT; role++)
        if (tw_has_role(tensor, role))
            TW_TRY(tw_scatter_codes(tensor, role, old));
    tw_progress progress;
    TW_TRY(tw_read_progress(old->bank, old->index, 1, &progress));
    TW_TRY(tw_broadcast(comm, &progress, sizeof progress));
    return tw_write_progress(tensor->bank, tensor->index, 1, &progress);
}

static talweg_status rebuild(talweg_optimizer *opt, tw_updater **updaters,
                             const tw_updater *old_updaters, const talweg_tensor *old)
{
    TW_TRY(tw_partition(opt, 0, opt->allocated_count));
    for (const tw_updater *updater = old_updaters; updater; updater = updater->next)
        TW_TRY(plan_again(tw_end_of(updaters), opt, &updater->bank));
    TW_TRY(tw_build_updaters(tw_model_of(opt), *updaters));
    for (size_t i = 0; i < opt->allocated_count; i++)
        TW_TRY(take_state(tw_comm_of(opt), opt->tensors[i], &old[i]));
    return tw_attach_updaters(opt, *updaters);
}

static void take_viewed_buffers(tw_updater *updater, tw_updater *old)
{
    for (; updater; updater = updater->next, old = old->next) {
        tw_buffer_swap(&updater->bank.roles[ROLE_PARAM], &old->bank.roles[ROLE_PARAM]);
        tw_buffer_swap(&updater->bank.own[ROLE_GRAD], &old->bank.roles[ROLE_GRAD]);
        tw_buffer_swap(&updater->bank.own[ROLE_ROWS], &old->bank.roles[ROLE_ROWS]);
    }
}

talweg_status tw_reshard(talweg_optimizer *opt)
{
    TW_TRY(tw_settle(opt));
    TW_TRY(tw_step_total_norms(&opt->step));
    talweg_tensor *old = calloc(opt->allocated_count + 1, sizeof *old);
    if (!old)
        return TW_OUT_OF_MEMORY();
    for (size_t i = 0; i < opt->allocated_count; i++)
        old[i] = *opt->tensors[i];
    tw_updater *updaters = NULL, *old_updaters = opt->step.updaters;
    tw_scratch old_scratch = opt->step.scratch;
    opt->step.updaters = NULL;
    opt->step.scratch = (tw_scratch){0};
    const talweg_status status = rebuild(opt, &updaters, old_updaters, old);
    if (status == TALWEG_OK) {
        take_viewed_buffers(updaters, old_updaters);
        tw_updater_destroy(old_updaters);
        tw_scratch_release(opt->device, &old_scratch);
    } else {
        tw_updater_destroy(updaters);
        tw_scratch_release(opt->device, &opt->step.scratch);
        opt->step.updaters = old_updaters;
        opt->step.scratch = old_scratch;
        for (size_t i = 0; i < opt->allocated_count; i++)
            *opt->tensors[i] = old[i];
    }
    free(old);
    return status;
}
