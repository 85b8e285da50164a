/* Taking memory for the tensors, counting it, and giving back what nothing uses. */
#include <stdlib.h>
#include <string.h>

#include "optimizer/optimizer.h"

static talweg_status plan_new_updaters(tw_updater **out, talweg_optimizer *opt)
{
    *out = NULL;
    TW_TRY(TW_HOOK(opt, partition, opt));
    return tw_plan_newcomers(out, tw_model_of(opt), opt->tensor_count);
}

static talweg_status check_role_name(const talweg_optimizer *opt, const char *name)
{
    if (!name || strcmp(name, "tables") == 0 || strcmp(name, "scratch") == 0)
        return TALWEG_OK;
    for (size_t i = 0; i < opt->group_count; i++)
        if (tw_role_named(opt->groups[i].rule, name) < ROLE_COUNT)
            return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID, "unknown role \"%s\"; talweg_role_at lists a tensor's", name);
}

talweg_status talweg_memory(uint64_t *out, talweg_optimizer *opt, const char *role)
{
    TW_REQUIRE(out);
    TW_REQUIRE(opt);
    TW_TRY(check_role_name(opt, role));
    TW_TRY(tw_settle(opt));
    tw_updater *planned;
    const talweg_status status = plan_new_updaters(&planned, opt);
    if (status == TALWEG_OK) {
        *out = tw_count_bytes(opt->step.updaters, role) + tw_count_bytes(planned, role);
        if (!role || strcmp(role, "scratch") == 0)
            *out += tw_scratch_bytes(opt->step.updaters, planned);
        if (!role || strcmp(role, "tables") == 0)
            *out += opt->step.ledger.bytes + tw_buffer_size(opt->group_count * sizeof(tw_settings));
    }
    tw_drop_newcomers(tw_model_of(opt), planned);
    return status;
}

talweg_status tw_attach_updaters(talweg_optimizer *opt, tw_updater *updaters)
{
    opt->step.stale = (tw_span){0, opt->group_count};
    opt->bindings_unchecked = true;
    const size_t tiles = tw_count_tiles(opt->step.updaters) + tw_count_tiles(updaters);
    TW_TRY(tw_buffer_enlarge(&opt->step.settings_table, opt->device,
                             opt->group_count * sizeof(tw_settings)));
    TW_TRY(tw_buffer_enlarge(&opt->step.partials, opt->device, tiles * sizeof(cl_float4)));
    TW_TRY(tw_fit_scratch(&opt->step, updaters));
    TW_TRY(TW_HOOK(opt, commit, opt));
    *tw_end_of(&opt->step.updaters) = updaters;
    return TALWEG_OK;
}

static talweg_status ready_to_allocate(talweg_optimizer *opt)
{
    TW_TRY(tw_check_in_place(opt, "allocate"));
    return tw_settle(opt);
}

static talweg_status allocate(tw_updater **updaters, talweg_optimizer *opt)
{
    TW_TRY(tw_begin(opt, CALL_ALLOCATE, 0, ready_to_allocate(opt)));
    TW_TRY(plan_new_updaters(updaters, opt));
    for (const tw_updater *updater = *updaters; updater; updater = updater->next)
        if (updater->driver->conclusion)
            TW_TRY(tw_step_forget_empty_pool(&opt->step));
    TW_TRY(tw_build_updaters(tw_model_of(opt), *updaters));
    return tw_attach_updaters(opt, *updaters);
}

talweg_status talweg_allocate(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    tw_updater *updaters = NULL;
    const talweg_status status = allocate(&updaters, opt);
    if (status == TALWEG_OK) {
        opt->allocated_count = opt->tensor_count;
        return TALWEG_OK;
    }
    tw_drop_newcomers(tw_model_of(opt), updaters);
    return tw_end(opt, status);
}

/* A group as it is without the role. */
static talweg_status draft_without(tw_group *draft, const char *name)
{
    const unsigned role = tw_role_named(draft->rule, name);
    if (role == ROLE_COUNT)
        return TALWEG_OK;
    if (role == ROLE_MASTER && draft->roles & ROLE_BIT(role))
        TW_TRY(tw_spec_parse(&draft->spec, "master=none"));
    const tw_spec spec = draft->spec;
    draft->roles &= ~ROLE_BIT(role);
    draft->kept &= ~ROLE_BIT(role);
    TW_TRY(tw_group_validate(draft, &spec));
    if (draft->roles & ROLE_BIT(role) || tw_is_scalar(draft->rule, role))
        return TW_FAIL(TALWEG_INVALID,
                       "group \"%s\" still uses \"%s\"; only a role whose option is off can be "
                       "freed, as \"average\" after ema=off",
                       draft->name, name);
    return TALWEG_OK;
}

/* Those that lack the role leave the bank together, so that its buffer holds only the others. */
static void choose_those_without(tw_move *move, const talweg_optimizer *opt, const tw_group *drafts,
                                 const char *name)
{
    for (size_t i = 0; i < opt->allocated_count; i++) {
        talweg_tensor *tensor = opt->tensors[i];
        const tw_group *draft = &drafts[tensor->group];
        const unsigned role = tw_role_named(draft->rule, name);
        if (role == ROLE_COUNT || draft->roles & ROLE_BIT(role) ||
            !tensor->bank->roles[role].handle)
            continue;
        tw_move_choose(move, tensor);
        tensor->layout = tw_layout_in(draft, tensor);
        tensor->viewed &= ~ROLE_BIT(role);
    }
}

static bool trains_anything(const talweg_optimizer *opt, size_t group)
{
    for (size_t i = 0; i < opt->tensor_count; i++)
        if (opt->tensors[i]->group == group && !opt->tensors[i]->is_buffer)
            return true;
    return false;
}

static talweg_status free_role(talweg_optimizer *opt, tw_group *drafts, tw_span groups,
                               const char *name)
{
    memcpy(drafts, opt->groups, opt->group_count * sizeof *drafts);
    for (size_t i = groups.begin; i < groups.begin + groups.count; i++) {
        const talweg_status status = draft_without(&drafts[i], name);
        if (status != TALWEG_OK && trains_anything(opt, i))
            return status;
        if (status != TALWEG_OK)
            drafts[i] = opt->groups[i];
    }
    TW_TRY(tw_settle(opt));
    tw_move *move;
    TW_TRY(tw_move_create(&move, tw_model_of(opt), MOVE_ROLES));
    choose_those_without(move, opt, drafts, name);
    TW_TRY(tw_make_move(opt, move));
    memcpy(opt->groups, drafts, opt->group_count * sizeof *drafts);
    for (size_t i = opt->allocated_count; i < opt->tensor_count; i++)
        opt->tensors[i]->layout = tw_layout_in(tw_group_of(opt->tensors[i]), opt->tensors[i]);
    return TALWEG_OK;
}

talweg_status talweg_free_role(talweg_optimizer *opt, const char *group, const char *role)
{
    TW_REQUIRE(opt);
    TW_REQUIRE(role);
    tw_span groups = {0, group ? 1 : opt->group_count};
    TW_TRY(tw_find_group(&groups.begin, opt, group));
    unsigned index = ROLE_COUNT;
    for (size_t i = groups.begin; i < groups.begin + groups.count; i++)
        index = tw_min(index, tw_role_named(opt->groups[i].rule, role));
    if (index == ROLE_COUNT || index < BINDABLE_ROLES)
        return TW_FAIL(TALWEG_INVALID,
                       "there is no state \"%s\" to free; talweg_role_at lists a tensor's roles",
                       role);
    TW_TRY(tw_check_in_place(opt, "free a role"));
    tw_group *drafts = malloc(opt->group_count * sizeof *drafts);
    const talweg_status status = drafts ? free_role(opt, drafts, groups, role) : TW_OUT_OF_MEMORY();
    free(drafts);
    return status;
}

talweg_status talweg_release_views(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    TW_TRY(tw_check_in_place(opt, "release the views"));
    TW_TRY(tw_settle(opt));
    tw_move *move;
    TW_TRY(tw_move_create(&move, tw_model_of(opt), MOVE_ALL));
    TW_TRY(tw_make_move(opt, move));
    for (size_t i = 0; i < opt->tensor_count; i++)
        opt->tensors[i]->viewed = 0;
    return TALWEG_OK;
}
