#include "rules/group.h"

#include <float.h>
#include <string.h>

#include "rules/combinations.h"
#include "rules/schedule.h"

static bool same_option(const tw_spec *a, const tw_spec *b, tw_common_option option)
{
    return tw_option(a, option) == tw_option(b, option);
}

static void copy_option(tw_spec *spec, const tw_spec *from, tw_common_option option)
{
    spec->values[tw_common_index(spec, option)] = tw_option(from, option);
    spec->given[tw_common_index(spec, option)] = from->given[tw_common_index(from, option)];
}

void tw_copy_globals(tw_spec *spec, const tw_spec *from)
{
    for (unsigned option = FIRST_GLOBAL_OPTION; option < OPTION_COUNT; option++)
        copy_option(spec, from, option);
}

/* Under another rule, the rate and the look-ahead would mean something else. */
static void inherit_common_options(tw_spec *spec, const tw_spec *parent)
{
    for (unsigned option = 0; option < FIRST_GLOBAL_OPTION; option++)
        if (tw_is_given(parent, option) && option != OPTION_LR && option != OPTION_LOOKAHEAD)
            copy_option(spec, parent, option);
    tw_copy_globals(spec, parent);
}

void tw_inherit(tw_spec *spec, const talweg_rule *rule, const tw_group *parent)
{
    if (parent && parent->rule == rule)
        *spec = parent->spec;
    else if (parent)
        inherit_common_options(spec, &parent->spec);
}

talweg_status tw_check_globals_kept(const tw_spec *spec, const tw_spec *before)
{
    for (unsigned option = FIRST_GLOBAL_OPTION; option < OPTION_COUNT; option++)
        if (!same_option(spec, before, option))
            return TW_FAIL(TALWEG_INVALID,
                           "%s: %s holds for the whole optimizer, not for one group; give it in "
                           "the optimizer's spec",
                           spec->owner, tw_common_options[option].name);
    return TALWEG_OK;
}

/* A decay that was chosen as decoupled would be far too strong as an L2 penalty. */
static talweg_status inherit_kind_of_decay(tw_spec *spec, const tw_spec *parent,
                                           const char *options)
{
    tw_spec own = *spec;
    memset(own.given, 0, sizeof own.given);
    TW_TRY(tw_spec_parse(&own, options));
    const bool inherits = tw_is_given(parent, OPTION_WEIGHT_DECAY) &&
                          tw_is_on(parent, OPTION_WEIGHT_DECAY) &&
                          !tw_is_given(&own, OPTION_WEIGHT_DECAY) &&
                          !tw_is_given(&own, OPTION_DECOUPLED_WEIGHT_DECAY);
    if (inherits && tw_is_on(parent, OPTION_DECOUPLED_WEIGHT_DECAY))
        spec->values[tw_common_index(spec, OPTION_DECOUPLED_WEIGHT_DECAY)] = true;
    return TALWEG_OK;
}

talweg_status tw_group_init(tw_group *out, const talweg_rule *rule, const tw_group *parent,
                            const char *options)
{
    tw_spec inherited;
    TW_TRY(tw_rule_spec(&inherited, rule));
    *out = (tw_group){.rule = rule};
    memcpy(out->defaults, inherited.values, sizeof out->defaults);
    tw_inherit(&inherited, rule, parent);
    out->spec = inherited;
    TW_TRY(tw_spec_parse(&out->spec, options));
    if (parent) {
        TW_TRY(tw_check_globals_kept(&out->spec, &inherited));
        TW_TRY(inherit_kind_of_decay(&out->spec, &parent->spec, options));
    }
    TW_TRY(tw_group_validate(out, &inherited));
    out->setup[SETUP_ALLOCATED] = out->setup[SETUP_STARTED] = out->spec;
    return TALWEG_OK;
}

tw_spec tw_defaults_of(const tw_group *group)
{
    tw_spec spec = group->spec;
    memcpy(spec.values, group->defaults, sizeof spec.values);
    memset(spec.given, 0, sizeof spec.given);
    return spec;
}

void tw_print_spec(tw_text *out, const tw_group *group, const tw_group *parent)
{
    const tw_spec *spec = &group->spec;
    tw_spec inherited = tw_defaults_of(group);
    tw_inherit(&inherited, group->rule, parent);
    tw_print(out, "%s", group->rule->name);
    const size_t end = parent ? tw_common_index(spec, FIRST_GLOBAL_OPTION) : spec->count;
    for (size_t i = 0; i < end; i++)
        if (spec->given[i] || spec->values[i] != group->defaults[i] ||
            spec->values[i] != inherited.values[i])
            tw_spec_print_option(out, spec, i);
}

static talweg_status check_fits_fp32(const tw_spec *spec)
{
    for (size_t i = 0; i < spec->count; i++)
        if (isfinite(spec->values[i]) && fabs(spec->values[i]) > FLT_MAX)
            return TW_FAIL(TALWEG_INVALID, "%s: %s cannot be %s; fp32 ends at 3.4e38", spec->owner,
                           spec->options[i]->name, tw_format_number(spec->values[i]).text);
    return TALWEG_OK;
}

static talweg_status check_storage_kept(const tw_spec *spec, const tw_spec *before)
{
    for (unsigned option = FIRST_STORAGE_OPTION; option < FIRST_GLOBAL_OPTION; option++)
        if (!same_option(spec, before, option))
            return TW_FAIL(TALWEG_INVALID,
                           "%s: %s cannot change once the group has tensors; give it in the spec",
                           spec->owner, tw_common_options[option].name);
    return TALWEG_OK;
}

static uint32_t roles_needed(const talweg_rule *rule, const tw_spec *spec)
{
    uint32_t roles = ROLE_BIT(ROLE_PARAM) | ROLE_BIT(ROLE_GRAD) | tw_driver_of(rule)->roles;
    if (tw_is_on(spec, OPTION_ROW_MASK))
        roles |= ROLE_BIT(ROLE_ROWS);
    if (tw_option(spec, OPTION_MASTER) != MASTER_NONE)
        roles |= ROLE_BIT(ROLE_MASTER);
    if (tw_is_on(spec, OPTION_LOOKAHEAD))
        roles |= ROLE_BIT(ROLE_ITERATE);
    if (tw_option(spec, OPTION_EMA) != EMA_OFF || tw_is_on(spec, OPTION_MEAN))
        roles |= ROLE_BIT(ROLE_AVERAGE);
    for (size_t i = 0; i < tw_slot_count(rule); i++) {
        const talweg_slot *slot = &rule->slots[i];
        if (slot->kind != TALWEG_SCALAR &&
            (!slot->needs || spec->values[tw_spec_index(spec, slot->needs)] != 0))
            roles |= ROLE_BIT(ROLE_SLOT + i);
    }
    return roles;
}

talweg_status tw_group_validate(tw_group *group, const tw_spec *before)
{
    TW_TRY(check_fits_fp32(&group->spec));
    TW_TRY(tw_check_combinations(group->rule, &group->spec));
    TW_TRY(tw_schedule_validate(&group->spec, before));
    if (group->has_tensors)
        TW_TRY(check_storage_kept(&group->spec, before));
    group->roles =
        (group->has_tensors ? group->roles : group->kept) | roles_needed(group->rule, &group->spec);
    return TALWEG_OK;
}

talweg_status tw_postpone_mean(tw_spec *spec, uint64_t steps)
{
    const bool late = steps > 0 && (double)steps >= tw_option(spec, OPTION_MEAN_START);
    return late && tw_is_on(spec, OPTION_MEAN) ? tw_spec_set(spec, "mean_start", (double)steps + 1)
                                               : TALWEG_OK;
}

#define STATE_FORMATS(word, any_sign, nonnegative) {FORMAT_##any_sign, FORMAT_##nonnegative},

/* What a slot takes in place of any format with fewer bits. */
static unsigned narrowest_format(talweg_slot_kind kind)
{
    switch (kind) {
    case TALWEG_SIGNED:
        return FORMAT_Q4;
    case TALWEG_NONNEGATIVE:
        return FORMAT_Q4_NONNEGATIVE;
    case TALWEG_WIDE_SIGNED:
        return FORMAT_Q8;
    case TALWEG_WIDE_NONNEGATIVE:
        return FORMAT_Q8_NONNEGATIVE;
    case TALWEG_SLOW_SIGNED:
        return FORMAT_BF16;
    default:
        return FORMAT_F32;
    }
}

static unsigned slot_format(const talweg_rule *rule, unsigned role, unsigned state_dtype)
{
    static const uint8_t formats[][2] = {TW_EACH_STATE_DTYPE(STATE_FORMATS)};
    const unsigned asked = formats[state_dtype][tw_is_nonnegative(rule, role)];
    const unsigned narrowest = narrowest_format(rule->slots[role - ROLE_SLOT].kind);
    return tw_formats[asked].bits < tw_formats[narrowest].bits ? narrowest : asked;
}

uint8_t tw_features_of(const tw_spec *spec)
{
    return (tw_is_on(spec, OPTION_CAUTIOUS_DECAY) ? FEATURE_CAUTIOUS_DECAY : 0) |
           (tw_is_on(spec, OPTION_MONITOR) ? FEATURE_MONITOR : 0) |
           (isfinite(tw_option(spec, OPTION_ADAPTIVE_CLIP)) ? FEATURE_ADAPTIVE_CLIP : 0);
}

tw_layout tw_assign_roles(const tw_group *group, size_t rank, tw_layout layout)
{
    const tw_spec *spec = &group->spec;
    const tw_driver *driver = tw_driver_of(group->rule);
    layout.roles = group->roles;
    layout.shaped = &driver->shaped;
    if (driver->adapt_layout)
        layout = driver->adapt_layout(layout, spec, rank);
    layout.derived = driver->refresh ? ROLE_BIT(ROLE_AVERAGE) : 0;
    layout.sparse = tw_is_on(spec, OPTION_SPARSE);
    layout.features = tw_features_of(spec);
    if (layout.sparse)
        layout.bound |= ROLE_BIT(ROLE_GRAD) | ROLE_BIT(ROLE_ROWS);
    for (unsigned role = 0; role < ROLE_COUNT; role++) {
        layout.copies |= (uint32_t)tw_starts_as_weights(group->rule, role) << role;
        layout.relative |= (uint32_t)tw_moves_with_weights(group->rule, role) << role;
    }

    uint8_t *formats = layout.formats;
    if (formats[ROLE_PARAM] == FORMAT_F32)
        layout.roles &= ~ROLE_BIT(ROLE_MASTER);
    formats[ROLE_STASH] = formats[ROLE_PARAM];
    formats[ROLE_ROWS] = layout.sparse ? FORMAT_INDEX : FORMAT_FLAG;
    formats[ROLE_MASTER] = formats[ROLE_PARAM] == FORMAT_BF16 ? FORMAT_LOW_HALF : FORMAT_F32;
    for (size_t i = 0; i < tw_slot_count(group->rule); i++)
        formats[ROLE_SLOT + i] =
            slot_format(group->rule, ROLE_SLOT + i, (unsigned)tw_option(spec, OPTION_STATE_DTYPE));
    return layout;
}

talweg_status tw_check_shape(const tw_group *group, const talweg_tensor *tensor)
{
    const tw_driver *driver = tw_driver_of(group->rule);
    if (driver->check_shape && !tensor->is_buffer)
        TW_TRY(driver->check_shape(tensor, &group->spec));
    for (unsigned role = ROLE_SLOT; role < ROLE_COUNT && tensor->layout.sparse; role++)
        if (tw_row_length(tensor) % tw_formats[tensor->layout.formats[role]].block)
            return TW_FAIL(TALWEG_INVALID,
                           "tensor \"%s\": sparse rows of quantised state must be a multiple of %u "
                           "elements long, not %zu; pad them, or use state_dtype=bf16",
                           tensor->name, tw_formats[tensor->layout.formats[role]].block,
                           tw_row_length(tensor));
    return TALWEG_OK;
}

float tw_initial_value(const tw_group *group, unsigned role)
{
    if (role < ROLE_SLOT)
        return role == ROLE_ROWS ? 1 : 0;
    const char *initial = group->rule->slots[role - ROLE_SLOT].initial;
    if (!initial)
        return 0;
    const int option = tw_spec_index(&group->spec, initial);
    return (float)(option >= 0 ? group->spec.values[option] : tw_parse_number(initial, NULL));
}

double tw_lookahead(const tw_spec *spec)
{
    const double lookahead = tw_option(spec, OPTION_LOOKAHEAD);
    return lookahead == LOOKAHEAD_MOMENTUM ? spec->values[tw_spec_index(spec, "momentum")]
                                           : lookahead;
}
