/* A tensor's progress: its counts and scalars, and which of the roles that hold another version of
 * the weights, such as an average, have values of their own. */
#include <string.h>

#include "optimizer/optimizer.h"
#include "store/values.h"

static talweg_status put_progress(const talweg_tensor *tensor, const tw_progress *progress)
{
    return tw_write_progress(tensor->bank, tensor->index, 1, progress);
}

static talweg_status read_pooled_scalars(float *out, const talweg_optimizer *opt)
{
    return tw_read_bytes(opt->device, opt->step.ledger.handle, offsetof(tw_ledger, scalars), out,
                         SLOT_COUNT * sizeof *out);
}

talweg_status tw_get_progress(tw_progress *out, const talweg_tensor *tensor)
{
    TW_TRY(tw_read_progress(tensor->bank, tensor->index, 1, out));
    return tw_pools_scalars(tensor) ? read_pooled_scalars(out->scalars, tensor->owner) : TALWEG_OK;
}

talweg_status tw_write_scalar(const talweg_tensor *tensor, unsigned role, float value)
{
    talweg_optimizer *opt = tensor->owner;
    tw_progress progress;
    TW_TRY(TW_HOOK(opt, broadcast, opt, &value, sizeof value));
    TW_TRY(tw_get_progress(&progress, tensor));
    progress.scalars[role - ROLE_SLOT] = value;
    if (!tw_pools_scalars(tensor))
        return put_progress(tensor, &progress);
    return tw_write_bytes(opt->device, opt->step.ledger.handle, offsetof(tw_ledger, scalars),
                          progress.scalars, sizeof progress.scalars);
}

static talweg_status list_progress(talweg_progress *out, const tw_bank *bank)
{
    tw_progress part[512];
    float pooled[SLOT_COUNT];
    const bool pools = tw_pools_scalars(bank->tensors[0]);
    if (pools)
        TW_TRY(read_pooled_scalars(pooled, bank->tensors[0]->owner));
    for (size_t i = 0; i < bank->tensor_count; i++) {
        const tw_progress *from = &part[i % TW_COUNT(part)];
        if (from == part)
            TW_TRY(tw_read_progress(bank, i, tw_min(bank->tensor_count - i, TW_COUNT(part)), part));
        talweg_progress *to = &out[bank->tensors[i]->id];
        *to = (talweg_progress){from->steps, from->average_start, from->idle_steps};
        memcpy(to->scalars, pools ? pooled : from->scalars, sizeof to->scalars);
        to->clip_average = from->clip.average;
        to->clip_steps = from->clip.count;
    }
    return TALWEG_OK;
}

talweg_status talweg_get_progress(talweg_progress *out, talweg_optimizer *opt, size_t count)
{
    TW_REQUIRE(opt);
    if (count > 0)
        TW_REQUIRE(out);
    if (count != opt->allocated_count)
        return TW_FAIL(TALWEG_INVALID, "the count is %zu, but %zu tensors are allocated", count,
                       opt->allocated_count);
    TW_TRY(tw_settle(opt));
    for (const tw_updater *updater = opt->step.updaters; updater; updater = updater->next)
        TW_TRY(list_progress(out, &updater->bank));
    return TALWEG_OK;
}

/* A count goes by its offset in a tw_progress. */
static uint64_t *count_in(tw_progress *progress, size_t field)
{
    return (uint64_t *)((char *)progress + field);
}

static talweg_status get_count(uint64_t *out, const talweg_tensor *tensor, size_t field)
{
    TW_TRY(tw_check_allocated(tensor));
    tw_progress progress;
    TW_TRY(tw_get_progress(&progress, tensor));
    *out = *count_in(&progress, field);
    return TALWEG_OK;
}

static talweg_status change_count(const talweg_tensor *tensor, size_t field, uint64_t steps)
{
    TW_TRY(TW_HOOK(tensor->owner, broadcast, tensor->owner, &steps, sizeof steps));
    TW_TRY(tw_check_allocated(tensor));
    tw_progress progress;
    TW_TRY(tw_get_progress(&progress, tensor));
    if (field == offsetof(tw_progress, steps))
        progress.average_start = progress.idle_steps = 0;
    *count_in(&progress, field) = steps;
    if (progress.average_start > progress.steps)
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\": its average cannot start after its last step", tensor->name);
    if (steps > INT64_MAX)
        return TW_FAIL(TALWEG_INVALID, "tensor \"%s\": a step count must be below 2^63",
                       tensor->name);
    return put_progress(tensor, &progress);
}

static talweg_status set_count(const talweg_tensor *tensor, size_t field, uint64_t steps)
{
    const uint64_t subject = tensor->id * sizeof(tw_progress) + field;
    TW_TRY(tw_begin(tensor->owner, CALL_SET_STEPS, subject, TALWEG_OK));
    return tw_end(tensor->owner, change_count(tensor, field, steps));
}

talweg_status talweg_get_steps(uint64_t *out, talweg_tensor *tensor)
{
    TW_REQUIRE(out);
    TW_REQUIRE(tensor);
    return get_count(out, tensor, offsetof(tw_progress, steps));
}

talweg_status talweg_set_steps(talweg_tensor *tensor, uint64_t steps)
{
    TW_REQUIRE(tensor);
    return set_count(tensor, offsetof(tw_progress, steps), steps);
}

talweg_status talweg_get_average_start(uint64_t *out, talweg_tensor *tensor)
{
    TW_REQUIRE(out);
    TW_REQUIRE(tensor);
    return get_count(out, tensor, offsetof(tw_progress, average_start));
}

talweg_status talweg_set_average_start(talweg_tensor *tensor, uint64_t steps)
{
    TW_REQUIRE(tensor);
    return set_count(tensor, offsetof(tw_progress, average_start), steps);
}

talweg_status talweg_get_idle_steps(uint64_t *out, talweg_tensor *tensor)
{
    TW_REQUIRE(out);
    TW_REQUIRE(tensor);
    return get_count(out, tensor, offsetof(tw_progress, idle_steps));
}

talweg_status talweg_set_idle_steps(talweg_tensor *tensor, uint64_t steps)
{
    TW_REQUIRE(tensor);
    return set_count(tensor, offsetof(tw_progress, idle_steps), steps);
}

static talweg_status change_clip_history(const talweg_tensor *tensor, tw_clip_history history)
{
    TW_TRY(TW_HOOK(tensor->owner, broadcast, tensor->owner, &history, sizeof history));
    TW_TRY(tw_check_allocated(tensor));
    if (!tw_is_clip_history(history))
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\": %s cannot be the average of %u clipped norms; give a finite "
                       "one above 0, or a count of 0",
                       tensor->name, tw_format_number(history.average).text, history.count);
    tw_progress progress;
    TW_TRY(tw_get_progress(&progress, tensor));
    progress.clip = history.count > 0 ? history : (tw_clip_history){0};
    return put_progress(tensor, &progress);
}

talweg_status talweg_set_clip_average(talweg_tensor *tensor, double average, uint64_t steps)
{
    TW_REQUIRE(tensor);
    const uint64_t subject = tensor->id * sizeof(tw_progress) + offsetof(tw_progress, clip);
    const tw_clip_history history = {(float)average, tw_min(steps, MOST_CLIP_STEPS)};
    TW_TRY(tw_begin(tensor->owner, CALL_SET_STEPS, subject, TALWEG_OK));
    return tw_end(tensor->owner, change_clip_history(tensor, history));
}

/* The scalars of a pooled rule last for as long as any of its tensors has taken a step. The search
 * begins after the tensor that was reset, so that resetting all in turn takes linear time. */
static talweg_status reset_pool_if_last(const talweg_tensor *reset)
{
    talweg_optimizer *opt = reset->owner;
    tw_progress progress = {0};
    for (size_t i = 1; i < opt->allocated_count && progress.steps == 0; i++) {
        const talweg_tensor *other = opt->tensors[(reset->id + i) % opt->allocated_count];
        if (tw_pools_scalars(other))
            TW_TRY(tw_get_progress(&progress, other));
    }
    return progress.steps == 0 ? tw_step_clear_scalars(&opt->step) : TALWEG_OK;
}

talweg_status talweg_reset_tensor(talweg_tensor *tensor)
{
    TW_REQUIRE(tensor);
    talweg_optimizer *opt = tensor->owner;
    TW_TRY(tw_check_in_place(opt, "reset a tensor"));
    if (!tensor->bank)
        return TALWEG_OK;
    TW_TRY(tw_settle(opt));
    tw_progress progress = {0};
    tw_initialise_scalars(&progress, tw_group_of(tensor));
    const uint32_t state = tensor->layout.roles & ~(ROLE_BIT(ROLE_MASTER + 1) - 1);
    TW_TRY(tw_initialise_roles(tensor, tw_group_of(tensor), state)); /* which needs memory */
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (state & ROLE_BIT(role) && tw_initial_value(tw_group_of(tensor), role) == 0)
            TW_TRY(tw_clear_role(tensor, role));
    TW_TRY(put_progress(tensor, &progress));
    return tw_pools_scalars(tensor) ? reset_pool_if_last(tensor) : TALWEG_OK;
}

unsigned tw_source_role(const talweg_tensor *tensor, unsigned role, const tw_progress *progress)
{
    if (!(tensor->layout.copies & ROLE_BIT(role)) || progress->initialised & ROLE_BIT(role))
        return role;
    return progress->initialised & ROLE_BIT(ROLE_ITERATE) ? ROLE_ITERATE : tw_precise_param(tensor);
}

talweg_status tw_restart_copies(const talweg_tensor *tensor, uint32_t roles)
{
    if (!(tensor->layout.copies & tensor->layout.roles))
        return TALWEG_OK;
    tw_progress progress;
    TW_TRY(tw_get_progress(&progress, tensor));
    progress.initialised &= ~(uint64_t)roles;
    progress.lead_rate = 0;
    if (roles & ROLE_BIT(ROLE_AVERAGE)) {
        progress.average_start = progress.steps;
        progress.idle_steps = progress.average_lag = 0;
    }
    return put_progress(tensor, &progress);
}

talweg_status tw_refresh_copies(talweg_optimizer *opt, const talweg_tensor *tensor)
{
    /* While the parameters are stashed, the copies are as they were just before. */
    for (tw_updater *updater = opt->step.updaters; updater && opt->swap == IN_PLACE;
         updater = updater->next) {
        if (!updater->driver->refresh || (tensor && tensor->bank != &updater->bank))
            continue;
        tw_span tiles = tw_all_tiles(updater);
        if (tensor) {
            TW_TRY(tw_check_present(tensor, ROLE_BIT(ROLE_PARAM)));
            tiles = (tw_span){tensor->bank->rows[tensor->index].first_tile,
                              tensor->bank->rows[tensor->index].tile_count};
        }
        TW_TRY(tw_step_sync(&opt->step));
        TW_TRY(tw_step_run_on(&opt->step, PASS_REFRESH, updater, tiles));
    }
    return TALWEG_OK;
}
