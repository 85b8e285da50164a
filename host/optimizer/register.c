/* A user's own rule: checked, compiled, copied and left with the device. */
#include <stdlib.h>
#include <string.h>

#include "base/code.h"
#include "optimizer/optimizer.h"

enum {
    MAX_IDENTIFIER = 31
};

/* Names go into kernel text, so they must be plain identifiers. */
static talweg_status check_identifier(const char *rule, const char *kind, const char *name)
{
    const size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");
    if (name[length] == '\0' && length <= MAX_IDENTIFIER && name[0] >= 'a' && name[0] <= 'z')
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "%s: the %s name \"%s\" must be a lower-case letter, then at most %d more "
                   "letters, digits or underscores",
                   rule, kind, name, MAX_IDENTIFIER - 1);
}

/* Options and slots become fields of structs. */
static talweg_status check_field(const char *rule, const char *kind, const char *name)
{
    static const char keywords[] =
        " auto bool break case char const constant continue default do double else enum extern "
        "false float for generic global goto half if inline int kernel local long private register "
        "restrict return short signed sizeof static struct switch true typedef union "
        "unsigned void volatile while ";
    TW_TRY(check_identifier(rule, kind, name));
    char spaced[MAX_IDENTIFIER + 3];
    snprintf(spaced, sizeof spaced, " %s ", name);
    if (!strstr(keywords, spaced) && strncmp(name, "tw_", 3) != 0)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID, "%s: the %s name \"%s\" is reserved in kernels; choose another",
                   rule, kind, name);
}

/* Words go into specs, which must parse again. */
static talweg_status check_words(const char *rule, const char *words)
{
    while (words && *(words += strspn(words, " "))) {
        const int length = (int)strcspn(words, " ");
        char word[MAX_IDENTIFIER + 2];
        snprintf(word, sizeof word, "%.*s", length, words);
        TW_TRY(check_identifier(rule, "choice", word));
        words += length;
    }
    return TALWEG_OK;
}

static bool is_given_to_rules(const char *name)
{
    return strcmp(name, "t") == 0 || strcmp(name, "rows") == 0 || strcmp(name, "columns") == 0;
}

static talweg_status check_option(const talweg_rule *rule, const tw_spec *earlier,
                                  const talweg_option *option)
{
    TW_TRY(check_field(rule->name, "option", option->name));
    TW_TRY(check_words(rule->name, option->words));
    if (tw_spec_index(earlier, option->name) >= 0 || is_given_to_rules(option->name))
        return TW_FAIL(TALWEG_INVALID,
                       "%s: the option name \"%s\" is taken; to change the default of an option "
                       "that every rule has, use `defaults`",
                       rule->name, option->name);
    if ((unsigned)option->kind > TALWEG_CHOICE || !tw_is_range(option->range))
        return TW_FAIL(TALWEG_INVALID,
                       "%s: option %s needs a known kind, and a range such as "
                       "\"[0, 1)\" or NULL",
                       rule->name, option->name);
    if (option->flags)
        return TW_FAIL(TALWEG_INVALID, "%s: the flags of option %s must be 0", rule->name,
                       option->name);
    /* Whatever a default prints as must parse again, be it a number or a word. */
    const tw_number_text initial = tw_option_format(option, option->initial);
    double unused;
    return tw_option_parse(&unused, option, rule->name, tw_word_of(initial.text));
}

static talweg_status check_options(const talweg_rule *rule)
{
    tw_spec earlier = {0};
    tw_add_common_options(&earlier, rule->options);
    for (const talweg_option *option = rule->options; option && option->name; option++) {
        TW_TRY(check_option(rule, &earlier, option));
        earlier.options[earlier.count++] = option;
    }
    return TALWEG_OK;
}

static bool is_own_option(const tw_spec *spec, const char *name)
{
    const int index = tw_spec_index(spec, name);
    return index >= 0 && (size_t)index < tw_own_option_count(spec);
}

static talweg_status check_slot(const talweg_rule *rule, const tw_spec *spec, unsigned index)
{
    const talweg_slot *slot = &rule->slots[index];
    TW_TRY(check_field(rule->name, "slot", slot->name));
    for (unsigned role = 0; role < ROLE_SLOT + index; role++)
        if (tw_role_name(rule, role) && strcmp(slot->name, tw_role_name(rule, role)) == 0)
            return TW_FAIL(TALWEG_INVALID, "%s: the slot name \"%s\" is taken", rule->name,
                           slot->name);
    if ((unsigned)slot->kind > TALWEG_SLOW_SIGNED)
        return TW_FAIL(TALWEG_INVALID, "%s: slot %s has an unknown kind", rule->name, slot->name);
    if (slot->needs && (slot->kind == TALWEG_SCALAR || !is_own_option(spec, slot->needs)))
        return TW_FAIL(TALWEG_INVALID,
                       "%s: slot %s cannot depend on \"%s\"; `needs` names one of the rule's own "
                       "options, and is not for scalars",
                       rule->name, slot->name, slot->needs);
    if (!slot->initial || tw_spec_index(spec, slot->initial) >= 0)
        return TALWEG_OK;
    const talweg_option any_number = {.name = slot->name, .range = "[-3e38, 3e38]"};
    double unused;
    return tw_option_parse(&unused, &any_number, rule->name, tw_word_of(slot->initial));
}

static talweg_status check_driver(const talweg_rule *rule)
{
    const bool surveys =
        tw_mentions(rule->source, "rule_survey") && tw_mentions(rule->source, "rule_adapt");
    if (rule->driver == (surveys ? TALWEG_TENSOR_NORMS : TALWEG_ELEMENTWISE))
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "%s: the driver must be TALWEG_TENSOR_NORMS if the source defines rule_survey "
                   "and rule_adapt, and otherwise TALWEG_ELEMENTWISE",
                   rule->name);
}

static talweg_status check_rule(const talweg_rule *rule)
{
    TW_TRY(check_identifier("talweg_register_rule", "rule", rule->name));
    if (tw_rule_named(NULL, tw_word_of(rule->name)))
        return TW_FAIL(TALWEG_INVALID, "%s is a built-in rule; choose another name", rule->name);
    if (!tw_mentions(rule->source, "rule_update"))
        return TW_FAIL(
            TALWEG_INVALID,
            "%s: the source must define vec rule_update(vec w, vec g, State *s, Options o)",
            rule->name);
    TW_TRY(check_driver(rule));
    if (rule->flags & ~(TALWEG_SIZES_OWN_STEPS | TALWEG_RESTS_AT_ZERO))
        return TW_FAIL(TALWEG_INVALID,
                       "%s: its flags can only be TALWEG_SIZES_OWN_STEPS and TALWEG_RESTS_AT_ZERO",
                       rule->name);
    TW_TRY(tw_check_option_count(rule));
    TW_TRY(check_options(rule));
    if (tw_slot_count(rule) > TALWEG_MAX_SLOTS)
        return TW_FAIL(TALWEG_INVALID, "%s: a rule can have at most %d slots", rule->name,
                       TALWEG_MAX_SLOTS);
    tw_spec spec;
    TW_TRY(tw_rule_spec(&spec, rule));
    for (unsigned slot = 0; slot < tw_slot_count(rule); slot++)
        TW_TRY(check_slot(rule, &spec, slot));
    return TALWEG_OK;
}

/* Compiles the kernel that a default optimizer would run, which is then in the cache. */
static talweg_status try_compiling(talweg_device *device, const talweg_rule *rule)
{
    tw_group group;
    TW_TRY(tw_group_init(&group, rule, NULL, ""));
    const tw_layout layout = tw_assign_roles(&group, 1, (tw_layout){0});
    const tw_structure structure = {device, tw_profile_for(&layout, device->profile), layout,
                                    layout.roles, rule};
    tw_kernel kernel = {0};
    const talweg_status status =
        tw_compile_pass(&kernel, &structure, tw_driver_of(rule)->source, "tw_update_bank");
    tw_kernel_release(&kernel);
    return status;
}

/* Returns the bytes that the string takes. With a `home`, moves it there. */
static size_t move_string(const char **string, char *home, size_t used)
{
    if (!*string)
        return 0;
    const size_t size = strlen(*string) + 1;
    if (home)
        *string = memcpy(home + used, *string, size);
    return size;
}

static size_t move_strings(tw_registered_rule *copy, char *home)
{
    size_t used = 0;
    used += move_string(&copy->rule.name, home, used);
    used += move_string(&copy->rule.help, home, used);
    used += move_string(&copy->rule.source, home, used);
    used += move_string(&copy->rule.defaults, home, used);
    for (talweg_option *option = copy->options; option->name; option++) {
        used += move_string(&option->name, home, used);
        used += move_string(&option->range, home, used);
        used += move_string(&option->help, home, used);
        used += move_string(&option->words, home, used);
    }
    for (talweg_slot *slot = copy->slots; slot->name; slot++) {
        used += move_string(&slot->name, home, used);
        used += move_string(&slot->needs, home, used);
        used += move_string(&slot->initial, home, used);
    }
    return used;
}

static void free_rule(tw_registry_entry *rule)
{
    free(rule);
}

static tw_registered_rule *copy_rule(const talweg_rule *rule)
{
    tw_registered_rule shallow = {.entry.destroy = free_rule, .rule = *rule};
    for (size_t i = 0; rule->options && rule->options[i].name; i++)
        shallow.options[i] = rule->options[i];
    for (size_t i = 0; i < tw_slot_count(rule); i++)
        shallow.slots[i] = rule->slots[i];

    tw_registered_rule *copy = malloc(sizeof *copy + move_strings(&shallow, NULL));
    if (!copy)
        return NULL;
    *copy = shallow;
    copy->rule.options = copy->options;
    copy->rule.slots = copy->slots;
    move_strings(copy, copy->text);
    return copy;
}

static talweg_status keep_rule(talweg_device *device, const talweg_rule *rule)
{
    tw_registered_rule *copy = copy_rule(rule);
    if (!copy)
        return TW_OUT_OF_MEMORY();
    tw_lock(&device->lock);
    for (tw_registry_entry *kept = device->rules; kept; kept = kept->next) {
        tw_registered_rule *earlier = (tw_registered_rule *)kept;
        earlier->replaced |= strcmp(earlier->rule.name, rule->name) == 0;
    }
    copy->entry.next = device->rules;
    device->rules = &copy->entry;
    tw_unlock(&device->lock);
    return TALWEG_OK;
}

talweg_status talweg_register_rule(talweg_device *device, const talweg_rule *rule)
{
    TW_REQUIRE(device);
    TW_REQUIRE(rule);
    TW_REQUIRE(rule->name);
    TW_REQUIRE(rule->source);
    TW_TRY(check_rule(rule));
    TW_TRY(try_compiling(device, rule));
    return keep_rule(device, rule);
}
