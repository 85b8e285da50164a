#include "step/sparse.h"

size_t tw_sorting_rounds(const talweg_tensor *tensor, tw_profile profile, unsigned round)
{
    if (profile.group_size == 1)
        return round == 0;
    return round < tw_sort_rounds(tensor->entries) ? tw_groups_for(tensor->entries, tensor, profile)
                                                   : 0;
}

/* The vectors that hold sums of a row's repeats. A lone work-item needs none. */
static size_t run_sums(const talweg_tensor *tensor, tw_profile profile, size_t entries)
{
    if (profile.group_size == 1 || entries <= FAN_IN)
        return 0;
    return 2 * tw_divide_up(entries, FAN_IN) * tw_divide_up(tw_row_length(tensor), profile.width);
}

size_t tw_summing_rounds(const talweg_tensor *tensor, tw_profile profile, unsigned round)
{
    return round <= tw_folds(tensor->entries)
               ? tw_groups_for(run_sums(tensor, profile, tensor->entries), tensor, profile)
               : 0;
}

static talweg_status resize_scratch(talweg_tensor *tensor, size_t size)
{
    tw_bank *bank = tensor->bank;
    tensor->scratch_size = size;
    return tw_buffer_enlarge(&bank->sorted, bank->device,
                             tw_bank_share_scratch(bank) * sizeof(cl_uint2));
}

/* Scratch is renewed by every step, so growing it moves nothing. It has two lists of entries and
 * then the sums, and each of the two parts is aligned for any vector. */
talweg_status tw_make_room_for_entries(talweg_tensor *tensor, size_t entries)
{
    const tw_profile profile = tensor->bank->profile;
    const size_t unit = sizeof(cl_uint2), alignment = sizeof(cl_float16) / unit;
    const size_t sums = run_sums(tensor, profile, entries) * profile.width * sizeof(float) / unit;
    const size_t needed = tw_round_up(2 * entries, alignment) + tw_round_up(sums, alignment);
    if (needed <= tensor->scratch_size)
        return TALWEG_OK;
    const size_t before = tensor->scratch_size;
    talweg_status status = resize_scratch(tensor, tw_max(needed, 2 * before));
    if (status == TALWEG_NO_MEMORY && 2 * before > needed)
        status = resize_scratch(tensor, needed);
    if (status != TALWEG_OK)
        resize_scratch(tensor, before);
    return status;
}
