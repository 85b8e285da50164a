/* One ledger for all ranks. Every step keeps it so, and any rank can read its statistics alone. */
#include "shard/shard.h"

enum {
    SCALES = 4, /* of a sum of squares */
    PARTIALS_AT_ONCE = TW_SCRATCH_ELEMENTS / SCALES
};

static talweg_optimizer *owner_of(tw_step *step)
{
    return (talweg_optimizer *)((char *)step - offsetof(talweg_optimizer, step));
}

/* Only the rank that holds a share knows that it is not finite. */
static talweg_status all_reduce_suspects(talweg_optimizer *opt)
{
    const size_t field = offsetof(tw_ledger, suspect_tensor);
    uint32_t suspect;
    TW_TRY(tw_read_bytes(opt->device, opt->step.ledger.handle, field, &suspect, sizeof suspect));
    uint64_t largest = suspect;
    TW_TRY(tw_all_reduce(tw_comm_of(opt), &largest, 1, TALWEG_MAX_OF_UINT64S));
    suspect = (uint32_t)largest;
    return tw_write_bytes(opt->device, opt->step.ledger.handle, field, &suspect, sizeof suspect);
}

talweg_status tw_all_reduce_partials(tw_step *step)
{
    talweg_optimizer *opt = owner_of(step);
    tw_communicator *comm = tw_comm_of(opt);
    double sums[SCALES] = {0};
    for (size_t first = 0; first < opt->step.partial_count; first += PARTIALS_AT_ONCE) {
        const size_t count = tw_min(opt->step.partial_count - first, PARTIALS_AT_ONCE);
        TW_TRY(tw_read_bytes(opt->device, opt->step.partials.handle, first * sizeof(cl_float4),
                             comm->scratch, count * sizeof(cl_float4)));
        for (size_t i = 0; i < count * SCALES; i++)
            sums[i % SCALES] += comm->scratch[i];
    }
    TW_TRY(tw_all_reduce(comm, sums, SCALES, TALWEG_SUM_OF_DOUBLES));
    if (!isfinite(sums[2]))
        TW_TRY(all_reduce_suspects(opt));
    const float total[SCALES] = {(float)sums[0], (float)sums[1], (float)sums[2], (float)sums[3]};
    return tw_write_bytes(opt->device, opt->step.partials.handle, 0, total,
                          opt->step.partial_count ? sizeof total : 0);
}

talweg_status tw_adopt_ledger(talweg_optimizer *opt, size_t end)
{
    tw_ledger ledger;
    TW_TRY(tw_read_bytes(opt->device, opt->step.ledger.handle, 0, &ledger, end));
    TW_TRY(tw_broadcast(tw_comm_of(opt), &ledger, end));
    return tw_write_bytes(opt->device, opt->step.ledger.handle, 0, &ledger, end);
}

/* Devices of two kinds could round their way to different verdicts. */
talweg_status tw_adopt_verdict(tw_step *step)
{
    return tw_adopt_ledger(owner_of(step), offsetof(tw_ledger, held_tensor));
}

talweg_status tw_all_reduce_held(talweg_optimizer *opt, const tw_ledger *before)
{
    tw_ledger ledger;
    TW_TRY(tw_read_bytes(opt->device, opt->step.ledger.handle, 0, &ledger, sizeof ledger));
    double held = (double)(tw_held_count(&ledger) - tw_held_count(before));
    uint64_t tensor = held > 0 ? ledger.held_tensor : 0;
    TW_TRY(tw_all_reduce(tw_comm_of(opt), &held, 1, TALWEG_SUM_OF_DOUBLES));
    if (held == 0)
        return TALWEG_OK;
    TW_TRY(tw_all_reduce(tw_comm_of(opt), &tensor, 1, TALWEG_MAX_OF_UINT64S));
    const uint64_t total = tw_held_count(before) + (uint64_t)held;
    ledger.held_low = (uint32_t)total;
    ledger.held_high = total >> 32;
    ledger.held_tensor = tensor;
    return tw_write_bytes(opt->device, opt->step.ledger.handle, 0, &ledger, sizeof ledger);
}
