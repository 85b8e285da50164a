/* The host writes one piece of kernel text: the macros of kernels/config.h. */
#include "step/program.h"

#include <stdlib.h>
#include <string.h>

#include "base/code.h"

static void define_roles(tw_text *out, const tw_structure *of)
{
    const tw_layout *layout = &of->layout;
    /* What a driver hands to the rule is in the order of the elements. */
    bool paired = of->profile.width > 4 && !(of->rule && tw_driver_of(of->rule)->preconditions);
    bool has_blocks = false;
    uint32_t formats = 0;
    tw_print(out, "#define FORMAT_OF(role) (");
    for (unsigned role = 0; role < ROLE_COUNT; role++) {
        const tw_format *format = &tw_formats[layout->formats[role]];
        paired &= format->paired || !(layout->roles & ROLE_BIT(role));
        has_blocks |= format->block > 1 && layout->roles & ROLE_BIT(role);
        formats |= 1U << layout->formats[role];
        if (layout->formats[role] != FORMAT_F32)
            tw_print(out, "(role) == %u ? FORMAT_%s : ", role, format->name);
    }
    tw_print(out, "FORMAT_F32)\n#define USED_FORMATS 0x%x\n", formats);
    tw_print(out, "#define HAS_BLOCKS %d\n", has_blocks);
    /* Beside quantised state, pairs pay only where no one shuffle widens a whole vector. */
    tw_print(out, "#define PAIRED (%d && (!HAS_BLOCKS || SPLITS_VECTORS))\n", paired);
    tw_print(out, "#define BANK_ROLES 0x%x\n", layout->roles);
    tw_print(out, "#define SHARED_ROLES 0x%x\n", of->shared_roles);
    tw_print(out, "#define BOUND_ROLES 0x%x\n", layout->bound);
    tw_print(out, "#define COPY_ROLES 0x%x\n", layout->copies & layout->roles);
    tw_print(out, "#define RELATIVE_ROLES 0x%x\n", layout->relative);
    tw_print(out, "#define DERIVES_AVERAGE %d\n", (layout->derived & layout->roles) != 0);
    tw_print(out, "#define SPARSE %d\n", layout->sparse);
    tw_print(out, "#define CAUTIOUS %d\n", (layout->features & FEATURE_CAUTIOUS_DECAY) != 0);
    tw_print(out, "#define MONITORED %d\n", (layout->features & FEATURE_MONITOR) != 0);
    const uint32_t pending = tw_pending_roles(layout, of->profile) & layout->roles;
    tw_print(out, "#define PENDING_ROLES 0x%x\n#define PENDING_COUNT %u\n", pending,
             tw_count_bits(pending));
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
    tw_print(out, "\n#define EACH_UNUSED_OPTION(X)");
    for (size_t i = 0; rule->options && rule->options[i].name; i++)
        if (is_unused(rule, rule->options[i].name, roles))
            tw_print(out, " X(%s)", rule->options[i].name);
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
    tw_print(out, "\n#define UNPROVEN_SIGNS 0x%x\n", tw_unproven_signs(rule));
}

static void define_hooks(tw_text *out, const talweg_rule *rule, const tw_layout *layout)
{
    const bool has_first = tw_slot_count(rule) > 0 && !tw_is_scalar(rule, ROLE_SLOT);
    tw_print(out, "#define FIRST_SLOT %s\n", has_first ? rule->slots[0].name : "tw_preconditioned");
    float blur = 0;
    for (unsigned role = ROLE_SLOT; role < ROLE_COUNT; role++)
        blur = fmaxf(blur, tw_formats[layout->formats[role]].blur);
    tw_print(out, "#define STATE_BLUR as_float(0x%xU)\n", tw_bits_of(blur));
    tw_print(out, "#define RULE_PREPARES %d\n", tw_mentions(rule->source, "rule_prepare"));
    tw_print(out, "#define NEEDS_TENSOR_NORMS %d\n", tw_driver_of(rule)->norms);
}

talweg_status tw_compile_pass(tw_kernel *out, const tw_structure *structure, const char *file,
                              const char *kernel)
{
    const talweg_rule *rule = structure->rule;
    tw_text text = {0};
    tw_print(&text, "%s", tw_macros_of(structure->profile).text);
    define_roles(&text, structure);
    if (rule) {
        define_options(&text, rule, structure->layout.roles);
        define_slots(&text, rule);
        define_hooks(&text, rule, &structure->layout);
    }
    /* The rule follows in the same text, behind the end of the macros. */
    tw_print(&text, "%c", '\0');
    const size_t rule_begin = text.length;
    if (rule)
        tw_print_code(&text, "rule", rule->source);
    TW_TRY(tw_text_finish(&text));
    const bool is_users =
        rule && !structure->layout.stateless && !tw_rule_named(NULL, tw_word_of(rule->name));
    const tw_source source = {file, text.data, text.data + rule_begin, is_users};
    const talweg_status status =
        tw_kernel_create(out, structure->device, source, kernel, structure->profile.group_size);
    free(text.data);
    if (status == TALWEG_COMPILE_ERROR && rule)
        tw_set_error("%s: %s", rule->name, talweg_last_error());
    return status;
}
