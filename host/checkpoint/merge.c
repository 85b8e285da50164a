#include "checkpoint/merge.h"

/* A program sets options up both before talweg_allocate and after, and may load in between. */
static bool differs_on_purpose(const tw_group *live, const tw_group *saved, size_t option)
{
    const tw_spec *setup = &live->setup[SETUP_STARTED];
    return setup->given[option] &&
           setup->values[option] != saved->setup[SETUP_ALLOCATED].values[option] &&
           setup->values[option] != saved->setup[SETUP_STARTED].values[option];
}

static bool is_storage(const tw_spec *spec, size_t option)
{
    return option >= tw_common_index(spec, FIRST_STORAGE_OPTION) &&
           option < tw_common_index(spec, FIRST_GLOBAL_OPTION);
}

/* The setup comes along, so that the next resumption compares with the same history. */
static void take_option(tw_group *draft, const tw_group *saved, size_t option)
{
    draft->spec.values[option] = saved->spec.values[option];
    draft->spec.given[option] = saved->spec.given[option];
    for (unsigned moment = 0; moment < SETUP_COUNT; moment++)
        draft->setup[moment].values[option] = saved->setup[moment].values[option];
}

talweg_status tw_merge_group(tw_group *draft, const tw_group *saved)
{
    tw_spec *spec = &draft->spec;
    for (size_t option = 0; saved && option < spec->count; option++)
        if (!is_storage(spec, option) && !differs_on_purpose(draft, saved, option))
            take_option(draft, saved, option);

    /* Compared with itself, it quietly drops the details of a schedule that was replaced. */
    const tw_spec merged = *spec;
    draft->roles = 0;
    if (tw_group_settle(draft, &merged) == TALWEG_OK)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_BAD_FILE, "its options here do not go with the file's: %s",
                   talweg_last_error());
}

bool tw_continues_loss_scale(const tw_spec *merged, const tw_spec *saved)
{
    return tw_option(merged, OPTION_LOSS_SCALE) == LOSS_SCALE_DYNAMIC &&
           tw_option(saved, OPTION_LOSS_SCALE) == LOSS_SCALE_DYNAMIC &&
           tw_option(merged, OPTION_INITIAL_SCALE) == tw_option(saved, OPTION_INITIAL_SCALE);
}

talweg_status tw_merge_frozen(talweg_tensor *tensor, const tw_saved_tensor *saved)
{
    if (tensor->freeze_given && tensor->frozen_at_start != saved->frozen_at_start)
        return TALWEG_OK;
    const bool given = tensor->freeze_given;
    TW_TRY(talweg_freeze(tensor, saved->frozen));
    tensor->freeze_given = given;
    tensor->frozen_at_start = saved->frozen_at_start;
    return TALWEG_OK;
}
