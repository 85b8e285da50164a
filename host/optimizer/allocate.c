/* From a list of tensors to updaters on the device, and what that costs. */
#include <stdlib.h>
#include <string.h>

#include "optimizer/optimizer.h"
#include "store/values.h"

static bool updater_accepts(const tw_updater *updater, const talweg_tensor *tensor)
{
    /* Rules that differ only in their defaults, such as adam and adamw, are one kernel. */
    const talweg_rule *rule = tw_group_of(tensor)->rule;
    return rule->source == updater->rule->source && rule->options == updater->rule->options &&
           rule->slots == updater->rule->slots && tw_bank_accepts(&updater->bank, tensor);
}

static talweg_status place(tw_updater **updaters, talweg_optimizer *opt, talweg_tensor *tensor)
{
    tw_updater **link = updaters;
    while (*link && !updater_accepts(*link, tensor))
        link = &(*link)->next;
    if (!*link)
        TW_TRY(tw_updater_create(link, opt->device, opt->step.profile, tw_group_of(tensor)->rule,
                                 tensor->layout));
    return tw_bank_add(&(*link)->bank, tensor);
}

talweg_status tw_plan_updaters(tw_updater **out, talweg_optimizer *opt,
                               talweg_tensor *const *tensors, size_t count)
{
    *out = NULL;
    for (size_t i = 0; i < count; i++)
        TW_TRY(place(out, opt, tensors[i]));
    return TALWEG_OK;
}

static talweg_status plan_new_updaters(tw_updater **out, talweg_optimizer *opt)
{
    *out = NULL;
    TW_TRY(TW_HOOK(opt, partition, opt));
    const size_t count = opt->tensor_count - opt->allocated_count;
    return tw_plan_updaters(out, opt, count ? &opt->tensors[opt->allocated_count] : NULL, count);
}

static size_t count_tiles(const tw_updater *updaters)
{
    size_t count = 0;
    for (; updaters; updaters = updaters->next)
        count += updaters->bank.tile_count;
    return count;
}

static bool is_named(const char *wanted, const char *name)
{
    return !wanted || strcmp(wanted, name) == 0;
}

static uint64_t count_bytes(const tw_updater *updaters, const char *name)
{
    uint64_t bytes = 0;
    for (const tw_updater *updater = updaters; updater; updater = updater->next) {
        const tw_bank *bank = &updater->bank;
        const uint32_t roles = tw_bank_roles(bank);
        for (unsigned role = 0; role < ROLE_COUNT; role++)
            if ((roles & ROLE_BIT(role) || bank->roles[role].handle) &&
                is_named(name, tw_role_name(updater->rule, role)))
                bytes += tw_bank_role_bytes(bank, role);
        if (is_named(name, "scratch"))
            bytes += tw_workspace_bytes(updater);
        if (is_named(name, "tables"))
            bytes += tw_bank_table_bytes(bank) + bank->tile_count * sizeof(cl_float4);
    }
    return bytes;
}

static talweg_status check_role_name(const talweg_optimizer *opt, const char *name)
{
    if (is_named(name, "tables") || is_named(name, "scratch"))
        return TALWEG_OK;
    for (size_t i = 0; i < opt->group_count; i++)
        for (unsigned role = 0; role < ROLE_SLOT + tw_slot_count(opt->groups[i].rule); role++)
            if (is_named(name, tw_role_name(opt->groups[i].rule, role)))
                return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID, "unknown role \"%s\"; talweg_role_at lists a tensor's", name);
}

talweg_status talweg_memory(uint64_t *out, talweg_optimizer *opt, const char *role)
{
    TW_REQUIRE(out);
    TW_REQUIRE(opt);
    TW_TRY(check_role_name(opt, role));
    tw_updater *planned;
    const talweg_status status = plan_new_updaters(&planned, opt);
    if (status == TALWEG_OK) {
        *out = count_bytes(opt->step.updaters, role) + count_bytes(planned, role);
        if (is_named(role, "tables"))
            *out += opt->step.ledger.bytes + tw_buffer_size(opt->group_count * sizeof(tw_settings));
    }
    tw_updater_destroy(planned);
    return status;
}

talweg_status tw_prepare_updater(talweg_optimizer *opt, tw_updater *updater)
{
    TW_TRY(tw_bank_provide(&updater->bank, tw_bank_roles(&updater->bank)));
    return tw_step_compile(&opt->step, updater);
}

talweg_status tw_initialise_roles(const talweg_tensor *tensor, uint32_t roles)
{
    for (unsigned role = 0; role < ROLE_COUNT; role++) {
        if (!(roles & ~tensor->layout.bound & ROLE_BIT(role)))
            continue;
        const float value = tw_initial_value(tw_group_of(tensor), role);
        if (value != 0)
            TW_TRY(tw_fill_values(tensor, role, value));
    }
    return TALWEG_OK;
}

static talweg_status initialise_scalars(const tw_updater *updater)
{
    const tw_bank *bank = &updater->bank;
    tw_progress *progress = calloc(bank->tensor_count, sizeof *progress);
    if (!progress)
        return TW_OUT_OF_MEMORY();
    for (size_t i = 0; i < bank->tensor_count; i++)
        for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
            if (tw_is_scalar(updater->rule, ROLE_SLOT + slot))
                progress[i].scalars[slot] =
                    tw_initial_value(tw_group_of(bank->tensors[i]), ROLE_SLOT + slot);
    const talweg_status status = tw_write_progress(bank, 0, bank->tensor_count, progress);
    free(progress);
    return status;
}

talweg_status tw_build_updaters(talweg_optimizer *opt, tw_updater *updaters)
{
    if (tw_check_room(opt->device, count_bytes(updaters, NULL), "the model") != TALWEG_OK)
        return TW_FAIL(TALWEG_NO_MEMORY,
                       "%s; store less with state_dtype, param_dtype and grad_dtype, or use a "
                       "larger device",
                       talweg_last_error());
    for (tw_updater *updater = updaters; updater; updater = updater->next) {
        TW_TRY(tw_updater_allocate(updater));
        TW_TRY(tw_prepare_updater(opt, updater));
        TW_TRY(initialise_scalars(updater));
        for (size_t i = 0; i < updater->bank.tensor_count; i++)
            TW_TRY(tw_initialise_roles(updater->bank.tensors[i],
                                       updater->bank.tensors[i]->layout.roles));
    }
    return TALWEG_OK;
}

void tw_drop_vacant_updaters(talweg_optimizer *opt)
{
    for (tw_updater **link = &opt->step.updaters; *link;) {
        tw_updater *updater = *link;
        if (!tw_bank_is_vacant(&updater->bank)) {
            link = &updater->next;
            continue;
        }
        *link = updater->next;
        updater->next = NULL;
        tw_updater_destroy(updater);
    }
}

talweg_status tw_attach_updaters(talweg_optimizer *opt, tw_updater *updaters)
{
    opt->step.stale = (tw_span){0, opt->group_count};
    opt->bindings_unchecked = true;
    const size_t tiles = count_tiles(opt->step.updaters) + count_tiles(updaters);
    TW_TRY(tw_buffer_enlarge(&opt->step.settings_table, opt->device,
                             opt->group_count * sizeof(tw_settings)));
    TW_TRY(tw_buffer_enlarge(&opt->step.partials, opt->device, tiles * sizeof(cl_float4)));
    /* Some drivers allocate at first use, so only now do we know that the memory is there. */
    TW_TRY(tw_finish(opt->device));
    TW_TRY(TW_HOOK(opt, commit, opt));

    tw_updater **end = &opt->step.updaters;
    while (*end)
        end = &(*end)->next;
    *end = updaters;
    return TALWEG_OK;
}

static talweg_status allocate(tw_updater **updaters, talweg_optimizer *opt)
{
    TW_TRY(tw_begin(opt, CALL_ALLOCATE, 0, tw_check_in_place(opt, "allocate")));
    TW_TRY(plan_new_updaters(updaters, opt));
    TW_TRY(tw_build_updaters(opt, *updaters));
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
    tw_updater_destroy(updaters);
    return tw_end(opt, status);
}
