/* The one piece of kernel text that the host writes: a stage's structure, as macros. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "optim/stage.h"

_Static_assert(FORMAT_COUNT == 1 << FORMAT_BITS && ROLE_COUNT * FORMAT_BITS <= 64, "in one word");

static void define_walk(FILE *out, tw_profile profile)
{
    fprintf(out, "#define GPU %d\n", profile.gpu);
    fprintf(out, "#define WIDTH %u\n", profile.width);
    fprintf(out, "#define GROUP_SIZE %u\n", profile.group_size);
    fprintf(out, "#define TILE_SIZE %zuU\n", tw_tile_size(profile));
}

static bool is_all_bf16(const tw_bank *bank, uint32_t roles)
{
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (roles & ROLE_BIT(role) &&
            (bank->formats[role] == FORMAT_F32 || bank->formats[role] == FORMAT_F16))
            return false;
    return true;
}

static void define_roles(FILE *out, const tw_bank *bank, uint32_t roles, bool may_pair)
{
    uint64_t formats = 0;
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (roles & ROLE_BIT(role))
            formats |= (uint64_t)bank->formats[role] << FORMAT_BITS * role;
    fprintf(out, "#define ROLE_FORMATS 0x%" PRIx64 "UL\n", formats);
    fprintf(out, "#define BANK_ROLES 0x%x\n", roles & tw_bank_roles(bank));
    fprintf(out, "#define SHARED_ROLES 0x%x\n", roles & tw_bank_shared_roles(bank));
    fprintf(out, "#define PAIRED %d\n",
            may_pair && bank->profile.width > 4 && is_all_bf16(bank, roles & tw_bank_roles(bank)));
    fprintf(out, "#define BOUND_ROLES 0x%x\n", bank->bound);
    fprintf(out, "#define RELATIVE_ROLES 0x%x\n", roles & bank->relative);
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

static void define_options(FILE *out, const talweg_rule *rule, uint32_t roles)
{
    fputs("#define EACH_OPTION(X)", out);
    for (size_t i = 0; rule->options && rule->options[i].name; i++) {
        const talweg_option *option = &rule->options[i];
        const bool is_flag = option->kind == TALWEG_BOOLEAN || option->kind == TALWEG_CHOICE;
        fprintf(out, " X(%s, %s, ", is_flag ? "int" : "float", option->name);
        if (is_unused(rule, option->name, roles))
            fputs("0)", out);
        else
            fprintf(out, "values[%zu])", 3 * i);
        if (option->kind == TALWEG_DECAY)
            fprintf(out, " X(float, one_minus_%s, values[%zu]) X(float, log_%s, values[%zu])",
                    option->name, 3 * i + 1, option->name, 3 * i + 2);
    }
    fputc('\n', out);
}

static void define_slots(FILE *out, const talweg_rule *rule)
{
    fputs("#define EACH_SLOT(X)", out);
    for (unsigned role = ROLE_SLOT; role < ROLE_SLOT + tw_slot_count(rule); role++)
        if (!tw_is_scalar(rule, role))
            fprintf(out, " X(%s, %u, %d)", tw_role_name(rule, role), role,
                    tw_starts_as_weights(rule, role));
    fputs("\n#define EACH_SCALAR(X)", out);
    for (unsigned role = ROLE_SLOT; role < ROLE_SLOT + tw_slot_count(rule); role++)
        if (tw_is_scalar(rule, role))
            fprintf(out, " X(%s, %u)", tw_role_name(rule, role), role - ROLE_SLOT);
    fputc('\n', out);
}

static bool is_supplied(const talweg_rule *rule)
{
    return rule->driver == TALWEG_FACTORED || rule->driver == TALWEG_ORTHOGONAL;
}

static void define_hooks(FILE *out, const talweg_rule *rule)
{
    fprintf(out, "#define RULE_PREPARES %d\n", strstr(rule->source, "rule_prepare") != NULL);
    fprintf(out, "#define RULE_SURVEYS %d\n", tw_needs_whole_tensors(rule));
    fprintf(out, "#define RULE_IS_SUPPLIED %d\n", is_supplied(rule));
    fprintf(out, "#define SCHEDULE_FREE %d\n", rule->driver == TALWEG_SCHEDULE_FREE);
}

talweg_status tw_stage_definitions(char **out, const tw_stage *stage, uint32_t roles,
                                   bool with_rule)
{
    tw_text text;
    TW_TRY(tw_text_open(&text));
    define_walk(text.stream, stage->bank.profile);
    /* What a driver supplies is fp32, in the order of the elements. */
    define_roles(text.stream, &stage->bank, roles, !(with_rule && is_supplied(stage->rule)));
    if (with_rule) {
        define_options(text.stream, stage->rule, tw_bank_roles(&stage->bank));
        define_slots(text.stream, stage->rule);
        define_hooks(text.stream, stage->rule);
    }
    TW_TRY(tw_text_close(&text));
    *out = text.data;
    return TALWEG_OK;
}
