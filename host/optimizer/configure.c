/* Reading and changing options while an optimizer lives. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "optimizer/optimizer.h"
#include "rules/combinations.h"
#include "store/values.h"

/* One of three: `options`, a `role` to keep, or `key` and `value`. */
typedef struct {
    const char *options, *role;
    const char *key;
    double value;
} change;

/* Copies of `count` groups from `first`, on which a change is tried. */
typedef struct {
    tw_group *groups;
    size_t first, count;
} drafts;

static float starting_loss_scale(const tw_spec *globals)
{
    const double scale = tw_option(globals, OPTION_LOSS_SCALE);
    if (scale == LOSS_SCALE_DYNAMIC)
        return (float)tw_option(globals, OPTION_INITIAL_SCALE);
    return scale == LOSS_SCALE_OFF ? 1 : (float)scale;
}

talweg_status tw_reset_loss_scale(talweg_optimizer *opt)
{
    const tw_ledger start = {.loss_scale = starting_loss_scale(tw_globals(opt))};
    return tw_upload(opt->device, opt->step.ledger.handle, 0, &start, offsetof(tw_ledger, skipped));
}

/* Brings the tensors' roles into line with their groups'. */
static void assign_roles(talweg_optimizer *opt)
{
    for (size_t i = 0; i < opt->tensor_count; i++) {
        talweg_tensor *tensor = opt->tensors[i];
        tensor->layout = tw_layout_in(tw_group_of(tensor), tensor);
        tw_bank_refresh(tensor);
    }
    for (tw_updater *updater = opt->step.updaters; updater; updater = updater->next)
        tw_updater_forget_kernels(updater);
}

/* The draft of a tensor's group, or NULL if the change leaves that group alone. */
static tw_group *draft_for(drafts range, const talweg_tensor *tensor)
{
    const size_t index = tensor->group - range.first;
    return index < range.count ? &range.groups[index] : NULL;
}

static talweg_status prepare_updaters(talweg_optimizer *opt, drafts before)
{
    for (tw_updater *updater = opt->step.updaters; updater; updater = updater->next)
        TW_TRY(tw_prepare_updater(&opt->step, updater));
    for (size_t i = 0; i < opt->allocated_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        if (draft_for(before, tensor))
            TW_TRY(tw_initialise_roles(tensor, tw_group_of(tensor),
                                       tensor->layout.roles & ~draft_for(before, tensor)->roles));
    }
    return TALWEG_OK;
}

static void swap_groups(talweg_optimizer *opt, drafts others)
{
    for (size_t i = 0; i < others.count; i++) {
        const tw_group group = opt->groups[others.first + i];
        opt->groups[others.first + i] = others.groups[i];
        others.groups[i] = group;
    }
    tw_publish_groups(opt, (tw_span){others.first, others.count});
}

static bool changes_loss_scale(const tw_spec *a, const tw_spec *b)
{
    return tw_option(a, OPTION_LOSS_SCALE) != tw_option(b, OPTION_LOSS_SCALE) ||
           starting_loss_scale(a) != starting_loss_scale(b);
}

static bool redraws_matrices(const tw_group *draft, const tw_group *group)
{
    return tw_driver_of(draft->rule)->next_window &&
           memcmp(draft->spec.values, group->spec.values,
                  tw_own_option_count(&draft->spec) * sizeof *draft->spec.values) != 0;
}

static talweg_status check_shapes_kept(const talweg_optimizer *opt, drafts range)
{
    bool any = false;
    for (size_t i = 0; i < range.count; i++)
        any |= redraws_matrices(&range.groups[i], &opt->groups[range.first + i]);
    for (size_t i = 0; any && i < opt->tensor_count; i++)
        if (draft_for(range, opt->tensors[i]))
            TW_TRY(tw_check_matrices_kept(opt->tensors[i], draft_for(range, opt->tensors[i])));
    return TALWEG_OK;
}

static talweg_status adopt(talweg_optimizer *opt, drafts range)
{
    TW_TRY(check_shapes_kept(opt, range));
    bool new_layouts = false;
    for (size_t i = 0; i < range.count; i++) {
        tw_group *draft = &range.groups[i];
        const tw_group *group = &opt->groups[range.first + i];
        tw_copy_globals(&draft->spec, &range.groups[0].spec);
        new_layouts |=
            draft->has_tensors && (draft->roles != group->roles ||
                                   tw_features_of(&draft->spec) != tw_features_of(&group->spec));
        opt->bindings_unchecked |=
            tw_option(&draft->spec, OPTION_ZERO_GRAD) != tw_option(&group->spec, OPTION_ZERO_GRAD);
    }
    const bool measured = opt->step.measures;
    swap_groups(opt, range);
    const drafts before = range;

    if (new_layouts)
        assign_roles(opt);
    talweg_status status = TALWEG_OK;
    if (new_layouts || opt->step.measures != measured)
        status = prepare_updaters(opt, before);
    if (status == TALWEG_OK && changes_loss_scale(tw_globals(opt), &before.groups[0].spec))
        status = tw_reset_loss_scale(opt);
    if (status != TALWEG_OK) {
        swap_groups(opt, before);
        assign_roles(opt);
    }
    return status;
}

talweg_status tw_adopt_groups(talweg_optimizer *opt, tw_group *groups)
{
    return adopt(opt, (drafts){groups, 0, opt->group_count});
}

/* The text may be a whole spec, as talweg_get_spec gives it. */
static talweg_status parse_options(tw_group *draft, const char *text)
{
    const char *options;
    const tw_word name = tw_spec_name(text, &options);
    const tw_spec defaults = tw_defaults_of(draft);
    if (tw_word_is(name, draft->rule->name))
        return tw_spec_change(&draft->spec, options, &defaults);
    if (tw_rule_named(NULL, name))
        return TW_FAIL(TALWEG_INVALID,
                       "group \"%s\" cannot change its rule from %s to %.*s; create another "
                       "optimizer",
                       draft->name, draft->rule->name, name.length, name.start);
    return tw_spec_change(&draft->spec, text, &defaults);
}

static talweg_status keep_role(tw_group *draft, const char *name)
{
    const unsigned role = tw_role_named(draft->rule, name);
    if (!(LASTING_ROLES & ROLE_BIT(role)) || tw_is_scalar(draft->rule, role))
        return TW_FAIL(TALWEG_INVALID, "%s has no state \"%s\" that an option could switch off",
                       draft->rule->name, name);
    /* Some groups cannot have these two, which the option that asks for each will tell. */
    tw_spec on = draft->spec;
    if (role < ROLE_SLOT && !(draft->roles & ROLE_BIT(role)))
        TW_TRY(tw_spec_set(&on, role == ROLE_AVERAGE ? "ema" : "lookahead", 0.5));
    draft->kept |= ROLE_BIT(role);
    draft->roles |= ROLE_BIT(role);
    return tw_check_combinations(draft->rule, &on);
}

static talweg_status draft_group(tw_group *draft, change wanted, bool may_change_globals)
{
    if (wanted.role)
        return keep_role(draft, wanted.role);
    const tw_spec before = draft->spec;
    TW_TRY(wanted.key ? tw_spec_set(&draft->spec, wanted.key, wanted.value)
                      : parse_options(draft, wanted.options));
    if (!may_change_globals)
        TW_TRY(tw_check_globals_kept(&draft->spec, &before));
    TW_TRY(tw_check_effective(draft->rule, &draft->spec));
    return tw_group_validate(draft, &before);
}

/* Where groups have different rules, a key or a role is for those that have it. */
static talweg_status draft_all_groups(drafts all, change wanted)
{
    bool found = false;
    for (size_t i = 0; i < all.count; i++)
        if (wanted.role ? tw_role_named(all.groups[i].rule, wanted.role) < ROLE_COUNT
                        : !wanted.key || tw_spec_index(&all.groups[i].spec, wanted.key) >= 0) {
            found = true;
            TW_TRY(draft_group(&all.groups[i], wanted, true));
        }
    return found ? TALWEG_OK : draft_group(&all.groups[0], wanted, true);
}

static bool starts_mean(const tw_group *draft, const tw_group *group)
{
    return tw_is_on(&draft->spec, OPTION_MEAN) && !tw_is_on(&group->spec, OPTION_MEAN);
}

static talweg_status postpone_new_means(talweg_optimizer *opt, drafts range)
{
    bool any = false;
    for (size_t i = 0; i < range.count; i++)
        any |= starts_mean(&range.groups[i], &opt->groups[range.first + i]);
    for (size_t i = 0; any && i < opt->allocated_count; i++) {
        talweg_tensor *tensor = opt->tensors[i];
        tw_group *draft = draft_for(range, tensor);
        if (!draft || !starts_mean(draft, tw_group_of(tensor)))
            continue;
        uint64_t steps;
        TW_TRY(talweg_get_steps(&steps, tensor));
        TW_TRY(tw_postpone_mean(&draft->spec, steps));
    }
    return TALWEG_OK;
}

/* An option that a slot starts as, such as initial_accumulator_value, counts until the first step.
 */
static talweg_status restart_slots(talweg_optimizer *opt, drafts before)
{
    uint32_t changed = 0;
    for (size_t i = 0; opt->step.attempts == 0 && i < before.count; i++)
        for (unsigned slot = 0; slot < tw_slot_count(before.groups[i].rule); slot++)
            if (!tw_is_scalar(before.groups[i].rule, ROLE_SLOT + slot) &&
                tw_initial_value(&before.groups[i], ROLE_SLOT + slot) !=
                    tw_initial_value(&opt->groups[before.first + i], ROLE_SLOT + slot))
                changed |= ROLE_BIT(ROLE_SLOT + slot);
    for (size_t i = 0; changed && i < opt->allocated_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        tw_progress progress;
        TW_TRY(tw_read_progress(tensor->bank, tensor->index, 1, &progress));
        for (unsigned role = ROLE_SLOT; role < ROLE_COUNT; role++)
            if (changed & tensor->layout.roles & ~progress.initialised & ROLE_BIT(role))
                TW_TRY(tw_fill_values(tensor, role, tw_initial_value(tw_group_of(tensor), role)));
    }
    return TALWEG_OK;
}

static void note_setup(talweg_optimizer *opt, drafts range)
{
    for (size_t i = 0; opt->step.attempts == 0 && i < range.count; i++) {
        tw_group *group = &opt->groups[range.first + i];
        group->setup[SETUP_STARTED] = group->spec;
        if (opt->allocated_count == 0)
            group->setup[SETUP_ALLOCATED] = group->spec;
    }
}

static talweg_status apply(talweg_optimizer *opt, const char *group, change wanted)
{
    TW_TRY(tw_check_between_steps(opt, "change an option"));
    /* The group "default" may change the options that all groups share. */
    drafts range;
    TW_TRY(tw_find_group(&range.first, opt, group));
    TW_TRY(tw_finish_move(opt));
    range.count = range.first == 0 ? opt->group_count : 1;
    range.groups = malloc(range.count * sizeof *range.groups);
    if (!range.groups)
        return TW_OUT_OF_MEMORY();
    memcpy(range.groups, &opt->groups[range.first], range.count * sizeof *range.groups);
    talweg_status status = group ? draft_group(range.groups, wanted, range.first == 0)
                                 : draft_all_groups(range, wanted);
    if (status == TALWEG_OK)
        status = postpone_new_means(opt, range);
    if (status == TALWEG_OK)
        status = adopt(opt, range);
    if (status == TALWEG_OK) {
        note_setup(opt, range);
        status = restart_slots(opt, range);
    }
    free(range.groups);
    return status;
}

talweg_status talweg_set(talweg_optimizer *opt, const char *group, const char *key, double value)
{
    TW_REQUIRE(opt);
    TW_REQUIRE(key);
    return apply(opt, group, (change){.key = key, .value = value});
}

talweg_status talweg_configure(talweg_optimizer *opt, const char *group, const char *options)
{
    TW_REQUIRE(opt);
    TW_REQUIRE(options);
    return apply(opt, group, (change){.options = options});
}

talweg_status talweg_keep_role(talweg_optimizer *opt, const char *group, const char *role)
{
    TW_REQUIRE(opt);
    TW_REQUIRE(role);
    return apply(opt, group, (change){.role = role});
}

talweg_status talweg_get(double *out, talweg_optimizer *opt, const char *group, const char *key)
{
    TW_REQUIRE(out);
    TW_REQUIRE(opt);
    TW_REQUIRE(key);
    size_t index;
    TW_TRY(tw_find_group(&index, opt, group));
    const tw_spec *spec = &opt->groups[index].spec;
    TW_TRY(tw_spec_find(&index, spec, tw_word_of(key)));
    *out =
        index == tw_common_index(spec, OPTION_LOOKAHEAD) ? tw_lookahead(spec) : spec->values[index];
    return TALWEG_OK;
}

talweg_status talweg_get_spec(const char **out, talweg_optimizer *opt, const char *group)
{
    TW_REQUIRE(out);
    TW_REQUIRE(opt);
    size_t index;
    TW_TRY(tw_find_group(&index, opt, group));
    tw_text text = {0};
    tw_print_spec(&text, &opt->groups[index], index ? &opt->groups[0] : NULL);
    TW_TRY(tw_text_finish(&text));
    free(opt->spec_text);
    *out = opt->spec_text = text.data;
    return TALWEG_OK;
}
