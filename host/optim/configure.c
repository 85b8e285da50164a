/* Reading and changing options while an optimizer lives. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "optim/optimizer.h"

/* Either `options`, or `key` and `value`. */
typedef struct {
    const char *options;
    const char *key;
    double value;
} change;

static float starting_loss_scale(const tw_spec *globals)
{
    const double scale = tw_option(globals, OPTION_LOSS_SCALE);
    if (scale == LOSS_SCALE_DYNAMIC)
        return (float)tw_option(globals, OPTION_INITIAL_SCALE);
    return scale == LOSS_SCALE_OFF ? 1 : (float)scale;
}

talweg_status tw_reset_loss_scale(talweg_optimizer *opt)
{
    const Ledger start = {.loss_scale = starting_loss_scale(tw_globals(opt))};
    return tw_upload(opt->device, opt->ledger.handle, 0, &start, offsetof(Ledger, skipped));
}

/* Brings the tensors' roles into line with their groups'. */
static void outfit_tensors(talweg_optimizer *opt)
{
    for (size_t i = 0; i < opt->tensor_count; i++) {
        tw_group_outfit(tw_group_of(opt->tensors[i]), opt->tensors[i]);
        tw_bank_refresh(opt->tensors[i]);
    }
    for (tw_stage *stage = opt->stages; stage; stage = stage->next)
        tw_stage_forget_kernels(stage);
}

static talweg_status equip_stages(talweg_optimizer *opt, const tw_group *before)
{
    for (tw_stage *stage = opt->stages; stage; stage = stage->next)
        TW_TRY(tw_equip_stage(opt, stage));
    for (size_t i = 0; i < opt->allocated_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        TW_TRY(tw_initialise_roles(tensor, tensor->roles & ~before[tensor->group].roles));
    }
    return TALWEG_OK;
}

static void swap_groups(talweg_optimizer *opt, tw_group *others)
{
    for (size_t i = 0; i < opt->group_count; i++) {
        const tw_group group = opt->groups[i];
        opt->groups[i] = others[i];
        others[i] = group;
    }
}

static bool changes_loss_scale(const tw_spec *a, const tw_spec *b)
{
    return tw_option(a, OPTION_LOSS_SCALE) != tw_option(b, OPTION_LOSS_SCALE) ||
           starting_loss_scale(a) != starting_loss_scale(b);
}

talweg_status tw_adopt_groups(talweg_optimizer *opt, tw_group *drafts)
{
    bool new_roles = false;
    for (size_t i = 0; i < opt->group_count; i++) {
        new_roles |= drafts[i].has_tensors && drafts[i].roles != opt->groups[i].roles;
        opt->bindings_unchecked |= tw_option(&drafts[i].spec, OPTION_ZERO_GRAD) !=
                                   tw_option(&opt->groups[i].spec, OPTION_ZERO_GRAD);
    }
    for (size_t i = 1; i < opt->group_count; i++)
        tw_copy_globals(&drafts[i].spec, &drafts[0].spec);
    const bool measured = tw_measures_norm(opt);
    swap_groups(opt, drafts);
    const tw_group *before = drafts;
    opt->settings_stale = true;

    if (new_roles)
        outfit_tensors(opt);
    talweg_status status = TALWEG_OK;
    if (new_roles || tw_measures_norm(opt) != measured)
        status = equip_stages(opt, before);
    if (status == TALWEG_OK && changes_loss_scale(tw_globals(opt), &before[0].spec))
        status = tw_reset_loss_scale(opt);
    if (status != TALWEG_OK) {
        swap_groups(opt, drafts);
        outfit_tensors(opt);
    }
    return status;
}

/* The text may be a whole spec, as talweg_get_spec gives it. */
static talweg_status parse_options(tw_group *draft, const char *text)
{
    const char *options;
    const tw_word name = tw_spec_name(text, &options);
    if (tw_word_is(name, draft->rule->name))
        return tw_spec_parse(&draft->spec, options);
    if (tw_rule_named(NULL, name))
        return TW_FAIL(TALWEG_INVALID,
                       "group \"%s\" cannot change its rule from %s to %.*s; create another "
                       "optimizer",
                       draft->name, draft->rule->name, name.length, name.start);
    return tw_spec_parse(&draft->spec, text);
}

static talweg_status draft_group(tw_group *draft, change wanted, bool may_change_globals)
{
    const tw_spec before = draft->spec;
    TW_TRY(wanted.key ? tw_spec_set(&draft->spec, wanted.key, wanted.value)
                      : parse_options(draft, wanted.options));
    if (!may_change_globals)
        TW_TRY(tw_check_globals_kept(&draft->spec, &before));
    return tw_group_settle(draft, &before);
}

/* Where groups have different rules, a key is for those that have it. */
static talweg_status draft_all_groups(tw_group *drafts, size_t count, change wanted)
{
    bool found = false;
    for (size_t i = 0; i < count; i++)
        if (!wanted.key || tw_spec_index(&drafts[i].spec, wanted.key) >= 0) {
            found = true;
            TW_TRY(draft_group(&drafts[i], wanted, true));
        }
    return found ? TALWEG_OK : draft_group(&drafts[0], wanted, true);
}

static talweg_status postpone_new_means(talweg_optimizer *opt, tw_group *drafts)
{
    for (size_t i = 0; i < opt->allocated_count; i++) {
        talweg_tensor *tensor = opt->tensors[i];
        tw_spec *spec = &drafts[tensor->group].spec;
        if (!tw_is_on(spec, OPTION_MEAN) || tw_is_on(&tw_group_of(tensor)->spec, OPTION_MEAN))
            continue;
        uint64_t steps;
        TW_TRY(talweg_get_steps(&steps, tensor));
        TW_TRY(tw_postpone_mean(spec, steps));
    }
    return TALWEG_OK;
}

static void note_setup(talweg_optimizer *opt)
{
    for (size_t i = 0; opt->attempts == 0 && i < opt->group_count; i++) {
        tw_group *group = &opt->groups[i];
        group->setup[SETUP_STARTED] = group->spec;
        if (opt->allocated_count == 0)
            group->setup[SETUP_ALLOCATED] = group->spec;
    }
}

static talweg_status apply(talweg_optimizer *opt, const char *group, change wanted)
{
    size_t index;
    TW_TRY(tw_find_group(&index, opt, group));
    tw_group *drafts = malloc(opt->group_count * sizeof *drafts);
    if (!drafts)
        return TW_OUT_OF_MEMORY();
    memcpy(drafts, opt->groups, opt->group_count * sizeof *drafts);
    talweg_status status = group ? draft_group(&drafts[index], wanted, index == 0)
                                 : draft_all_groups(drafts, opt->group_count, wanted);
    if (status == TALWEG_OK)
        status = postpone_new_means(opt, drafts);
    if (status == TALWEG_OK)
        status = tw_adopt_groups(opt, drafts);
    if (status == TALWEG_OK)
        note_setup(opt);
    free(drafts);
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

/* Given to talweg_add_group, the text must override whatever "default" would hand down. */
static talweg_status print_spec(FILE *out, const tw_group *group, const tw_group *parent)
{
    const tw_spec *spec = &group->spec;
    tw_spec inherited = *spec;
    if (parent)
        TW_TRY(tw_inherit(&inherited, group->rule, parent));
    fputs(group->rule->name, out);
    const size_t end = parent ? tw_common_index(spec, FIRST_GLOBAL_OPTION) : spec->count;
    for (size_t i = 0; i < end; i++)
        if (spec->given[i] || spec->values[i] != inherited.values[i])
            tw_spec_print_option(out, spec, i);
    return TALWEG_OK;
}

talweg_status talweg_get_spec(const char **out, talweg_optimizer *opt, const char *group)
{
    TW_REQUIRE(out);
    TW_REQUIRE(opt);
    size_t index;
    TW_TRY(tw_find_group(&index, opt, group));
    tw_text text;
    TW_TRY(tw_text_open(&text));
    const talweg_status status =
        print_spec(text.stream, &opt->groups[index], index ? &opt->groups[0] : NULL);
    TW_TRY(tw_text_close(&text));
    free(opt->spec_text);
    *out = opt->spec_text = text.data;
    return status;
}
