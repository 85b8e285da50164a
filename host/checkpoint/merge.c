#include "checkpoint/merge.h"

/* A program may have to say how its tensors are stored, and where their matrices are. */
static bool is_bare(const tw_group *group)
{
    const tw_spec *spec = &group->setup[SETUP_ALLOCATED];
    for (size_t option = 0; option < spec->count; option++)
        if (spec->given[option] &&
            !(spec->options[option]->flags & (TALWEG_STORAGE | TALWEG_DIVIDES_TENSORS)))
            return false;
    return true;
}

/* What an option that the caller left out may have been in the saved run's setup, besides that
 * run's default. */
typedef struct {
    bool any;
    tw_spec handed_down; /* by a "default" that takes all of the file's; else the defaults */
} omitted_values;

static omitted_values find_omitted(const tw_merger *group, const tw_merger *parent)
{
    omitted_values out = {is_bare(parent->live) && is_bare(group->live),
                          tw_defaults_of(&group->saved)};
    tw_group at_start = parent->saved;
    at_start.spec = at_start.setup[SETUP_ALLOCATED];
    if (is_bare(parent->live))
        tw_inherit(&out.handed_down, group->live->rule, &at_start);
    return out;
}

/* A program sets options up both before talweg_allocate and after, and may load in between. */
static bool is_set_up_alike(const tw_merger *group, const omitted_values *left_out, size_t option)
{
    const tw_spec *setup = &group->live->setup[SETUP_STARTED];
    for (unsigned moment = 0; moment < SETUP_COUNT; moment++) {
        const double saved = group->saved.setup[moment].values[option];
        if (saved == setup->values[option])
            return true;
        if (!setup->given[option] && (left_out->any || saved == group->saved.defaults[option] ||
                                      saved == left_out->handed_down.values[option]))
            return true;
    }
    return false;
}

/* Some options only qualify another, and go to the caller when that one does. */
static size_t qualified_option(const tw_spec *spec, size_t option)
{
    if (option == tw_common_index(spec, OPTION_DECOUPLED_WEIGHT_DECAY))
        return tw_common_index(spec, OPTION_WEIGHT_DECAY);
    if (option >= tw_common_index(spec, OPTION_TOTAL_STEPS) &&
        option < tw_common_index(spec, FIRST_STORAGE_OPTION))
        return tw_common_index(spec, OPTION_SCHEDULE);
    return option;
}

/* The setup comes along, so that the next resumption compares with the same history. */
static void take_option(tw_group *draft, const tw_group *saved, size_t option)
{
    tw_spec *spec = &draft->spec;
    const bool kept = spec->values[option] == saved->spec.values[option];
    spec->given[option] =
        saved->spec.given[option] || (kept && draft->setup[SETUP_STARTED].given[option]);
    spec->values[option] = saved->spec.values[option];
    draft->defaults[option] = saved->defaults[option];
    for (unsigned moment = 0; moment < SETUP_COUNT; moment++)
        draft->setup[moment].values[option] = saved->setup[moment].values[option];
}

static void take_options(tw_group *draft, tw_merger *group, const tw_merger *parent)
{
    const omitted_values left_out = find_omitted(group, parent);
    group->resumes = true;
    for (size_t option = 0; option < draft->spec.count; option++) {
        if (draft->spec.options[option]->flags & TALWEG_STORAGE)
            continue;
        const size_t qualified = left_out.any ? option : qualified_option(&draft->spec, option);
        if (is_set_up_alike(group, &left_out, option) &&
            is_set_up_alike(group, &left_out, qualified))
            take_option(draft, &group->saved, option);
        group->resumes &= draft->spec.values[option] == group->saved.spec.values[option];
    }
}

talweg_status tw_merge_group(tw_group *draft, tw_merger *group, const tw_merger *parent)
{
    if (group->saved.rule)
        take_options(draft, group, parent);

    /* Compared with itself, it quietly drops the details of a schedule that was replaced. */
    const tw_spec merged = draft->spec;
    draft->roles = draft->kept = 0;
    if (tw_group_validate(draft, &merged) == TALWEG_OK)
        return TALWEG_OK;
    return tw_about(TALWEG_BAD_FILE, "its options here do not go with the file's");
}

bool tw_continues_loss_scale(const tw_spec *merged, const tw_spec *saved)
{
    return tw_option(merged, OPTION_LOSS_SCALE) == LOSS_SCALE_DYNAMIC &&
           tw_option(saved, OPTION_LOSS_SCALE) == LOSS_SCALE_DYNAMIC &&
           tw_option(merged, OPTION_INITIAL_SCALE) == tw_option(saved, OPTION_INITIAL_SCALE);
}

/* The same program may freeze a tensor in its first round alone, and so not again when it resumes.
 * Another program, such as a later stage of fine-tuning, freezes what it wants frozen. */
bool tw_takes_frozen(const talweg_tensor *tensor, const tw_saved_tensor *saved,
                     const tw_merger *group)
{
    if (tensor->is_buffer)
        return false;
    const bool frozen = tensor->setup.frozen_at_start;
    return frozen == saved->frozen_at_first || frozen == saved->frozen_at_start ||
           (!tensor->setup.given && group->resumes);
}

talweg_status tw_take_frozen(talweg_tensor *tensor, const tw_saved_tensor *saved)
{
    const bool given = tensor->setup.given;
    TW_TRY(talweg_freeze(tensor, saved->frozen));
    tensor->setup.given = given;
    tensor->setup.frozen_at_first = saved->frozen_at_first;
    tensor->setup.frozen_at_start = saved->frozen_at_start;
    return TALWEG_OK;
}
