/* The one piece of kernel text that the host writes: a stage's structure, as macros. */
#include <string.h>

#include "base/text.h"
#include "optim/rule_source.h"
#include "optim/stage.h"

static void define_walk(tw_text *out, tw_profile profile)
{
    tw_print(out, "#define GPU %d\n", profile.gpu);
    tw_print(out, "#define WIDTH %u\n", profile.width);
    tw_print(out, "#define GROUP_SIZE %u\n", profile.group_size);
    tw_print(out, "#define TILE_SIZE %zuU\n", tw_tile_size(profile));
}

static bool is_all_bf16(const tw_bank *bank, uint32_t roles)
{
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (roles & ROLE_BIT(role) && !tw_formats[bank->formats[role]].paired)
            return false;
    return true;
}

static void define_roles(tw_text *out, const tw_bank *bank, uint32_t roles, bool may_pair)
{
    tw_print(out, "#define FORMAT_OF(role) (");
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (roles & ROLE_BIT(role) && bank->formats[role] != FORMAT_F32)
            tw_print(out, "(role) == %u ? FORMAT_%s : ", role,
                     tw_formats[bank->formats[role]].name);
    tw_print(out, "FORMAT_F32)\n");
    tw_print(out, "#define BANK_ROLES 0x%x\n", roles & tw_bank_roles(bank));
    tw_print(out, "#define SHARED_ROLES 0x%x\n", roles & tw_bank_shared_roles(bank));
    tw_print(out, "#define PAIRED %d\n",
             may_pair && bank->profile.width > 4 && is_all_bf16(bank, roles & tw_bank_roles(bank)));
    tw_print(out, "#define BOUND_ROLES 0x%x\n", bank->bound);
    tw_print(out, "#define RELATIVE_ROLES 0x%x\n", roles & bank->relative);
}

/* An option whose slot the bank lacks is 0 in every group, and the compiler should know. */
static bool is_unused(const talweg_rule *rule, const char *option, uint32_t roles)
{
    for (size_t i = 0; i < tw_slot_count(rule); i++)
        if (rule->slots[i].needs && strcmp(rule->slots[i].needs, option) == 0 &&
            !(roles & ROLE_BIT(ROLE_SLOT + i)))
            return true;
    return false;
}

static void define_options(tw_text *out, const talweg_rule *rule, uint32_t roles)
{
    tw_print(out, "#define EACH_OPTION(X)");
    for (size_t i = 0; rule->options && rule->options[i].name; i++) {
        const talweg_option *option = &rule->options[i];
        const bool is_flag = option->kind == TALWEG_BOOLEAN || option->kind == TALWEG_CHOICE;
        tw_print(out, " X(%s, %s, ", is_flag ? "int" : "float", option->name);
        if (is_unused(rule, option->name, roles))
            tw_print(out, "0)");
        else
            tw_print(out, "values[%zu])", 3 * i);
        if (option->kind == TALWEG_DECAY)
            tw_print(out, " X(float, one_minus_%s, values[%zu]) X(float, log_%s, values[%zu])",
                     option->name, 3 * i + 1, option->name, 3 * i + 2);
    }
    tw_print(out, "\n");
}

static void define_slots(tw_text *out, const talweg_rule *rule)
{
    tw_print(out, "#define EACH_SLOT(X)");
    for (unsigned role = ROLE_SLOT; role < ROLE_SLOT + tw_slot_count(rule); role++)
        if (!tw_is_scalar(rule, role))
            tw_print(out, " X(%s, %u, %d)", tw_role_name(rule, role), role,
                     tw_starts_as_weights(rule, role));
    tw_print(out, "\n#define EACH_SCALAR(X)");
    for (unsigned role = ROLE_SLOT; role < ROLE_SLOT + tw_slot_count(rule); role++)
        if (tw_is_scalar(rule, role))
            tw_print(out, " X(%s, %u)", tw_role_name(rule, role), role - ROLE_SLOT);
    tw_print(out, "\n");
}

static bool is_supplied(const talweg_rule *rule)
{
    return rule->driver == TALWEG_FACTORED || rule->driver == TALWEG_ORTHOGONAL;
}

static void define_hooks(tw_text *out, const talweg_rule *rule, const tw_bank *bank)
{
    const bool has_first = tw_slot_count(rule) > 0 && !tw_is_scalar(rule, ROLE_SLOT);
    tw_print(out, "#define FIRST_SLOT %s\n", has_first ? rule->slots[0].name : "tw_preconditioned");
    float blur = 0;
    for (unsigned role = ROLE_SLOT; role < ROLE_COUNT; role++)
        blur = fmaxf(blur, tw_formats[bank->formats[role]].blur);
    tw_print(out, "#define STATE_BLUR as_float(0x%xU)\n", tw_bits_of(blur));
    tw_print(out, "#define RULE_PREPARES %d\n", tw_mentions(rule->source, "rule_prepare"));
    tw_print(out, "#define NEEDS_TENSOR_NORMS %d\n", tw_needs_whole_tensors(rule));
}

talweg_status tw_stage_definitions(char **out, const tw_stage *stage, uint32_t roles,
                                   bool with_rule)
{
    tw_text text = {0};
    define_walk(&text, stage->bank.profile);
    /* What a driver supplies is fp32, in the order of the elements. */
    define_roles(&text, &stage->bank, roles, !(with_rule && is_supplied(stage->rule)));
    if (with_rule) {
        define_options(&text, stage->rule, tw_bank_roles(&stage->bank));
        define_slots(&text, stage->rule);
        define_hooks(&text, stage->rule, &stage->bank);
    }
    TW_TRY(tw_text_finish(&text));
    *out = text.data;
    return TALWEG_OK;
}
