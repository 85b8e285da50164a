/* From a list of tensors to stages on the device, and what that costs. */
#include <stdlib.h>
#include <string.h>

#include "optim/sharded.h"
#include "optim/workspace.h"
#include "store/values.h"

static bool stage_accepts(const tw_stage *stage, const talweg_tensor *tensor)
{
    /* Rules that differ only in their defaults, such as adam and adamw, are one kernel. */
    const talweg_rule *rule = tw_group_of(tensor)->rule;
    return rule->source == stage->rule->source && rule->options == stage->rule->options &&
           rule->slots == stage->rule->slots && tw_bank_accepts(&stage->bank, tensor);
}

static talweg_status place(tw_stage **stages, talweg_optimizer *opt, talweg_tensor *tensor)
{
    tw_stage **link = stages;
    while (*link && !stage_accepts(*link, tensor))
        link = &(*link)->next;
    if (!*link)
        TW_TRY(tw_stage_create(link, opt->device, opt->profile, tw_group_of(tensor)->rule, tensor));
    return tw_bank_add(&(*link)->bank, tensor);
}

talweg_status tw_plan_stages(tw_stage **out, talweg_optimizer *opt, talweg_tensor *const *tensors,
                             size_t count)
{
    *out = NULL;
    for (size_t i = 0; i < count; i++)
        TW_TRY(place(out, opt, tensors[i]));
    return TALWEG_OK;
}

static talweg_status plan_new_stages(tw_stage **out, talweg_optimizer *opt)
{
    *out = NULL;
    TW_TRY(tw_divide(opt, opt->allocated_count, opt->tensor_count));
    const size_t count = opt->tensor_count - opt->allocated_count;
    return tw_plan_stages(out, opt, count ? &opt->tensors[opt->allocated_count] : NULL, count);
}

static size_t count_tiles(const tw_stage *stages)
{
    size_t count = 0;
    for (; stages; stages = stages->next)
        count += stages->bank.tile_count;
    return count;
}

static bool is_named(const char *wanted, const char *name)
{
    return !wanted || strcmp(wanted, name) == 0;
}

static uint64_t count_bytes(const tw_stage *stages, const char *name)
{
    uint64_t bytes = 0;
    for (const tw_stage *stage = stages; stage; stage = stage->next) {
        const tw_bank *bank = &stage->bank;
        const uint32_t roles = tw_bank_roles(bank);
        for (unsigned role = 0; role < ROLE_COUNT; role++)
            if ((roles & ROLE_BIT(role) || bank->roles[role].handle) &&
                is_named(name, tw_role_name(stage->rule, role)))
                bytes += tw_bank_role_bytes(bank, role);
        if (is_named(name, "scratch"))
            bytes += tw_workspace_bytes(stage);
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
    tw_stage *planned;
    const talweg_status status = plan_new_stages(&planned, opt);
    if (status == TALWEG_OK) {
        *out = count_bytes(opt->stages, role) + count_bytes(planned, role);
        if (is_named(role, "tables"))
            *out += opt->ledger.bytes + tw_buffer_size(opt->group_count * sizeof(tw_settings));
    }
    tw_stage_destroy(planned);
    return status;
}

talweg_status tw_equip_stage(talweg_optimizer *opt, tw_stage *stage)
{
    TW_TRY(tw_bank_provide(&stage->bank, tw_bank_roles(&stage->bank)));
    TW_TRY(tw_stage_compile_step(stage));
    return tw_measures_norm(opt) ? tw_compile_norm(opt, stage) : TALWEG_OK;
}

talweg_status tw_initialise_roles(const talweg_tensor *tensor, uint32_t roles)
{
    for (unsigned role = 0; role < ROLE_COUNT; role++) {
        if (!(roles & ~tensor->bound & ROLE_BIT(role)))
            continue;
        const float value = tw_initial_value(tw_group_of(tensor), role);
        if (value != 0)
            TW_TRY(tw_fill_values(tensor, role, value));
    }
    return TALWEG_OK;
}

static talweg_status initialise_scalars(const tw_stage *stage)
{
    const tw_bank *bank = &stage->bank;
    tw_progress *progress = calloc(bank->tensor_count, sizeof *progress);
    if (!progress)
        return TW_OUT_OF_MEMORY();
    for (size_t i = 0; i < bank->tensor_count; i++)
        for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
            if (tw_is_scalar(stage->rule, ROLE_SLOT + slot))
                progress[i].scalars[slot] =
                    tw_initial_value(tw_group_of(bank->tensors[i]), ROLE_SLOT + slot);
    const talweg_status status = tw_write_progress(bank, 0, bank->tensor_count, progress);
    free(progress);
    return status;
}

talweg_status tw_build_stages(talweg_optimizer *opt, tw_stage *stages)
{
    if (tw_check_room(opt->device, count_bytes(stages, NULL), "the model") != TALWEG_OK)
        return TW_FAIL(TALWEG_NO_MEMORY,
                       "%s; store less with state_dtype, param_dtype and grad_dtype, or use a "
                       "larger device",
                       talweg_last_error());
    for (tw_stage *stage = stages; stage; stage = stage->next) {
        TW_TRY(tw_stage_allocate(stage));
        TW_TRY(tw_equip_stage(opt, stage));
        TW_TRY(initialise_scalars(stage));
        for (size_t i = 0; i < stage->bank.tensor_count; i++)
            TW_TRY(tw_initialise_roles(stage->bank.tensors[i], stage->bank.tensors[i]->roles));
    }
    return TALWEG_OK;
}

static void number_partials(talweg_optimizer *opt)
{
    opt->partial_count = 0;
    for (tw_stage *stage = opt->stages; stage; stage = stage->next) {
        stage->first_partial = opt->partial_count;
        opt->partial_count += stage->bank.tile_count;
    }
}

void tw_drop_vacant_stages(talweg_optimizer *opt)
{
    for (tw_stage **link = &opt->stages; *link;) {
        tw_stage *stage = *link;
        if (!tw_bank_is_vacant(&stage->bank)) {
            link = &stage->next;
            continue;
        }
        *link = stage->next;
        stage->next = NULL;
        tw_stage_destroy(stage);
    }
    number_partials(opt);
}

talweg_status tw_attach_stages(talweg_optimizer *opt, tw_stage *stages)
{
    tw_mark_stale(opt, 0, opt->group_count);
    opt->bindings_unchecked = true;
    const size_t tiles = count_tiles(opt->stages) + count_tiles(stages);
    TW_TRY(tw_buffer_enlarge(&opt->settings, opt->device, opt->group_count * sizeof(tw_settings)));
    TW_TRY(tw_buffer_enlarge(&opt->partials, opt->device, tiles * sizeof(cl_float4)));
    /* Some drivers allocate at first use, so only now do we know that the memory is there. */
    TW_TRY(tw_finish(opt->device));
    TW_TRY(tw_agree(tw_team_of(opt), TALWEG_OK));

    tw_stage **end = &opt->stages;
    while (*end)
        end = &(*end)->next;
    *end = stages;
    number_partials(opt);
    return TALWEG_OK;
}

static bool is_new_and_bound(const talweg_tensor *tensor)
{
    return tensor->id >= tensor->owner->allocated_count && tensor->bound & ROLE_BIT(ROLE_PARAM);
}

static talweg_status allocate(tw_stage **stages, talweg_optimizer *opt)
{
    TW_TRY(tw_check_in_place(opt, "allocate"));
    TW_TRY(tw_check_alike(opt));
    TW_TRY(plan_new_stages(stages, opt));
    TW_TRY(tw_build_stages(opt, *stages));
    TW_TRY(tw_broadcast_params(opt, is_new_and_bound));
    return tw_attach_stages(opt, *stages);
}

talweg_status talweg_allocate(talweg_optimizer *opt)
{
    TW_REQUIRE(opt);
    tw_begin_call(tw_team_of(opt), CALL_ALLOCATE, 0);
    tw_stage *stages = NULL;
    const talweg_status status = allocate(&stages, opt);
    if (status == TALWEG_OK) {
        opt->allocated_count = opt->tensor_count;
        return TALWEG_OK;
    }
    tw_stage_destroy(stages);
    return tw_agree(tw_team_of(opt), status);
}
