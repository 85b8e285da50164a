#include "rules/rule.h"

#include <string.h>

#include "common/tables.h"

_Static_assert(SLOT_COUNT == TALWEG_MAX_SLOTS, "each slot has a role");

const talweg_rule *talweg_rule_at(talweg_device *device, size_t index)
{
    for (const talweg_rule *rule = tw_builtin_rules; rule->name; rule++)
        if (index-- == 0)
            return rule;
    if (!device)
        return NULL;
    tw_lock(&device->lock);
    const tw_registry_entry *kept = device->rules;
    while (kept && (((const tw_registered_rule *)kept)->replaced || index-- > 0))
        kept = kept->next;
    tw_unlock(&device->lock);
    return kept ? &((const tw_registered_rule *)kept)->rule : NULL;
}

const talweg_rule *tw_rule_named(talweg_device *device, tw_word name)
{
    for (size_t i = 0;; i++) {
        const talweg_rule *rule = talweg_rule_at(device, i);
        if (!rule || tw_word_is(name, rule->name))
            return rule;
    }
}

talweg_status tw_rule_find(const talweg_rule **out, talweg_device *device, tw_word name)
{
    *out = tw_rule_named(device, name);
    if (*out)
        return TALWEG_OK;
    if (name.length)
        tw_set_error("unknown rule \"%.*s\" (rules:", name.length, name.start);
    else
        tw_set_error("a spec begins with a rule, as in \"adamw lr=3e-4\" (rules:");
    for (size_t i = 0; talweg_rule_at(device, i); i++)
        tw_append_error("%s %s", i ? "," : "", talweg_rule_at(device, i)->name);
    tw_append_error(")");
    return TALWEG_INVALID;
}

talweg_status tw_check_option_count(const talweg_rule *rule)
{
    for (size_t i = 0; rule->options && rule->options[i].name; i++)
        if (i == TALWEG_MAX_RULE_OPTIONS)
            return TW_FAIL(TALWEG_INVALID, "%s: a rule can have at most %d options", rule->name,
                           TALWEG_MAX_RULE_OPTIONS);
    return TALWEG_OK;
}

talweg_status tw_rule_spec(tw_spec *out, const talweg_rule *rule)
{
    TW_TRY(tw_check_option_count(rule));
    *out = (tw_spec){.owner = rule->name};
    tw_spec_add(out, rule->options);
    tw_add_common_options(out, rule->options);
    TW_TRY(tw_spec_parse(out, rule->defaults ? rule->defaults : ""));
    memset(out->given, 0, sizeof out->given);
    return TALWEG_OK;
}

bool talweg_option_at(talweg_option *out, const talweg_rule *rule, size_t index)
{
    tw_spec spec;
    if (!out || !rule || tw_rule_spec(&spec, rule) != TALWEG_OK || index >= spec.count)
        return false;
    *out = *spec.options[index];
    out->initial = spec.values[index];
    return true;
}

unsigned talweg_rule_flags(const talweg_rule *rule)
{
    if (!rule || (unsigned)rule->driver > TALWEG_ROTATED)
        return 0;
    const tw_driver *driver = tw_driver_of(rule);
    return rule->flags | (driver->whole_tensors ? 0 : TALWEG_TAKES_SHARDS) |
           (driver->adapt_layout ? 0 : TALWEG_IGNORES_SHAPE) |
           (driver->conclusion ? TALWEG_POOLS : 0);
}

size_t tw_slot_count(const talweg_rule *rule)
{
    size_t count = 0;
    while (rule->slots && rule->slots[count].name)
        count++;
    return count;
}

static const talweg_slot *slot_of(const talweg_rule *rule, unsigned role)
{
    return role >= ROLE_SLOT && role - ROLE_SLOT < tw_slot_count(rule)
               ? &rule->slots[role - ROLE_SLOT]
               : NULL;
}

const char *tw_role_name(const talweg_rule *rule, unsigned role)
{
    static const char *const names[ROLE_SHAPED] = {
        [ROLE_PARAM] = "param",   [ROLE_GRAD] = "grad",       [ROLE_ROWS] = "row_mask",
        [ROLE_MASTER] = "master", [ROLE_ITERATE] = "iterate", [ROLE_AVERAGE] = "average",
        [ROLE_STASH] = "stash",
    };
    if (role < ROLE_SHAPED)
        return names[role];
    if (role < ROLE_SLOT)
        return tw_driver_of(rule)->shaped.roles[role - ROLE_SHAPED].name;
    const talweg_slot *slot = slot_of(rule, role);
    return slot ? slot->name : NULL;
}

bool tw_is_scalar(const talweg_rule *rule, unsigned role)
{
    const talweg_slot *slot = slot_of(rule, role);
    return slot && slot->kind == TALWEG_SCALAR;
}

bool tw_is_nonnegative(const talweg_rule *rule, unsigned role)
{
    const talweg_slot *slot = slot_of(rule, role);
    return slot && (slot->kind == TALWEG_NONNEGATIVE || slot->kind == TALWEG_WIDE_NONNEGATIVE);
}

uint32_t tw_unproven_signs(const talweg_rule *rule)
{
    for (const talweg_rule *builtin = tw_builtin_rules; builtin->name; builtin++)
        if (rule == builtin)
            return 0;
    uint32_t roles = 0;
    for (unsigned role = ROLE_SLOT; role < ROLE_COUNT; role++)
        roles |= (uint32_t)tw_is_nonnegative(rule, role) << role;
    return roles;
}

bool tw_starts_as_weights(const talweg_rule *rule, unsigned role)
{
    const talweg_slot *slot = slot_of(rule, role);
    return tw_moves_with_weights(rule, role) || role == ROLE_AVERAGE ||
           (slot && slot->kind == TALWEG_WEIGHTS);
}

bool tw_moves_with_weights(const talweg_rule *rule, unsigned role)
{
    const talweg_slot *slot = slot_of(rule, role);
    return role == ROLE_ITERATE || (slot && slot->kind == TALWEG_ITERATE);
}
