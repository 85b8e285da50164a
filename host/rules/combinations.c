#include "rules/combinations.h"

#include "store/format.h"

/* The first of these options that is in use, or NULL. They end at a NULL. */
static const char *first_in_use(const tw_spec *spec, const char *const *options)
{
    for (; *options; options++) {
        const int index = tw_spec_index(spec, *options);
        if (spec->values[index] != spec->options[index]->initial)
            return *options;
    }
    return NULL;
}

static talweg_status check_driver(const talweg_rule *rule, const tw_spec *spec)
{
    const char *option = first_in_use(spec, tw_driver_of(rule)->refuses);
    if (!option)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID, "%s cannot go with %s, since %s; turn it off for this group",
                   rule->name, option, tw_driver_of(rule)->reason);
}

static talweg_status check_coefficients(const tw_spec *spec)
{
    const char *option = first_in_use(spec, (const char *[]){"ns_a", "ns_b", "ns_c", NULL});
    if (!option || !first_in_use(spec, (const char *[]){"coefficients", NULL}))
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID, "%s: coefficients=polar_express brings its own %s; choose one",
                   spec->owner, option);
}

static talweg_status check_sparse(const talweg_rule *rule, const tw_spec *spec)
{
    if (rule->driver != TALWEG_ELEMENTWISE)
        return TW_FAIL(TALWEG_INVALID,
                       "%s cannot go with sparse=true, since it needs whole tensors; turn it off "
                       "for this group",
                       rule->name);
    const char *option = tw_flagged_in_use(spec, TALWEG_NEEDS_ALL_ROWS);
    if (option)
        return TW_FAIL(TALWEG_INVALID,
                       "%s: %s acts on every row, so it cannot go with sparse=true; turn it off "
                       "for this group",
                       rule->name, option);
    for (unsigned role = ROLE_SLOT; role < ROLE_COUNT; role++)
        if (tw_starts_as_weights(rule, role))
            return TW_FAIL(TALWEG_INVALID,
                           "%s: its \"%s\" follows every row, so it cannot go with sparse=true",
                           rule->name, tw_role_name(rule, role));
    return TALWEG_OK;
}

talweg_status tw_check_combinations(const talweg_rule *rule, const tw_spec *spec)
{
    if (tw_option(spec, OPTION_LOWER_BOUND) > tw_option(spec, OPTION_UPPER_BOUND))
        return TW_FAIL(TALWEG_INVALID, "%s: lower_bound is above upper_bound", spec->owner);
    if (tw_option(spec, OPTION_EMA) != EMA_OFF && tw_is_on(spec, OPTION_MEAN))
        return TW_FAIL(TALWEG_INVALID, "%s: ema and mean share the role \"average\"; choose one",
                       spec->owner);
    if (tw_option(spec, OPTION_LOOKAHEAD) == LOOKAHEAD_MOMENTUM &&
        tw_spec_index(spec, "momentum") < 0)
        return TW_FAIL(TALWEG_INVALID, "%s has no momentum for lookahead to follow; give a number",
                       spec->owner);
    if (tw_is_on(spec, OPTION_CAUTIOUS_DECAY) && tw_is_on(spec, OPTION_WEIGHT_DECAY) &&
        !tw_is_on(spec, OPTION_DECOUPLED_WEIGHT_DECAY))
        return TW_FAIL(TALWEG_INVALID, "%s: cautious_decay needs decoupled_weight_decay=true",
                       spec->owner);
    TW_TRY(check_driver(rule, spec));
    if (rule->driver == TALWEG_ORTHOGONAL)
        TW_TRY(check_coefficients(spec));
    return tw_is_on(spec, OPTION_SPARSE) ? check_sparse(rule, spec) : TALWEG_OK;
}

talweg_status tw_check_effective(const talweg_rule *rule, const tw_spec *spec)
{
    const char *option = first_in_use(spec, (const char *[]){"schedule", "warmup_steps", NULL});
    if (!option || !(rule->flags & TALWEG_SIZES_OWN_STEPS))
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "%s sizes its own steps, so %s would not do what it says; give this group "
                   "schedule=constant warmup_steps=0",
                   rule->name, option);
}

/* Bounds pull in every row, and narrow state is rounded anew wherever a step passes. */
bool tw_can_skip_rows(const tw_group *group)
{
    const talweg_rule *rule = group->rule;
    uint32_t restless = ROLE_BIT(ROLE_ITERATE) | ROLE_BIT(ROLE_AVERAGE);
    for (size_t i = 0; i < tw_slot_count(rule); i++)
        if (rule->slots[i].needs || tw_starts_as_weights(rule, ROLE_SLOT + i))
            restless |= ROLE_BIT(ROLE_SLOT + i);
    const char *const others[] = {"lower_bound", "upper_bound", "state_dtype", NULL};
    return rule->flags & TALWEG_RESTS_AT_ZERO && rule->driver == TALWEG_ELEMENTWISE &&
           !(group->roles & restless) && !tw_flagged_in_use(&group->spec, TALWEG_NEEDS_ALL_ROWS) &&
           !first_in_use(&group->spec, others);
}
