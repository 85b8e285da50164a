/* One ledger for all ranks. Every step keeps it so, and any rank can read its statistics alone. */
#include <stdlib.h>

#include "shard/shard.h"

enum {
    SCALES = TALWEG_PARTIAL_SUMS, /* of a sum of squares */
    PARTIALS_AT_ONCE = TW_SCRATCH_ELEMENTS / SCALES
};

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

static talweg_status leave_totals(tw_step *step, const double *sums)
{
    const float total[SCALES] = {(float)sums[0], (float)sums[1], (float)sums[2], (float)sums[3]};
    return tw_write_bytes(step->device, step->partials.handle, 0, total,
                          step->partial_count ? sizeof total : 0);
}

talweg_status tw_all_reduce_partials(tw_step *step)
{
    talweg_optimizer *opt = tw_owner_of(step);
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
    return leave_totals(step, sums);
}

static talweg_status sum_by_tensor(double *sums, float *by_tile, const tw_step *step)
{
    TW_TRY(tw_read_bytes(step->device, step->partials.handle, 0, by_tile,
                         step->partial_count * sizeof(cl_float4)));
    for (const tw_updater *updater = step->updaters; updater; updater = updater->next)
        for (size_t i = 0; i < updater->bank.tensor_count; i++) {
            const tw_tensor_row *row = &updater->bank.rows[i];
            const float *terms = by_tile + (updater->first_partial + row->first_tile) * SCALES;
            for (size_t term = 0; term < (size_t)row->tile_count * SCALES; term++)
                sums[(size_t)updater->bank.tensors[i]->id * SCALES + term % SCALES] += terms[term];
        }
    return TALWEG_OK;
}

static talweg_status ask_joiner(tw_step *step)
{
    const talweg_optimizer *opt = tw_owner_of(step);
    double *sums = calloc(opt->tensor_count + 1, SCALES * sizeof *sums), totals[SCALES] = {0};
    float *by_tile = calloc(step->partial_count + 1, SCALES * sizeof *by_tile);
    talweg_status status =
        sums && by_tile ? sum_by_tensor(sums, by_tile, step) : TW_OUT_OF_MEMORY();
    if (status == TALWEG_OK && !opt->joiner.call(totals, sums, opt->tensor_count, opt->joiner.user))
        status = TW_FAIL(TALWEG_CALLBACK_ERROR, "the joiner of the processes' sums has failed");
    free(sums);
    free(by_tile);
    return status == TALWEG_OK ? leave_totals(step, totals) : status;
}

talweg_status talweg_join_sums(talweg_optimizer *opt, talweg_sum_joiner *joiner, void *user)
{
    TW_REQUIRE(opt);
    if (opt->hooks)
        return TW_FAIL(TALWEG_INVALID, "this optimizer has joined others, so its sums are already "
                                       "those of the whole model; give it no joiner");
    opt->joiner.call = joiner;
    opt->joiner.user = user;
    opt->step.join_sums = joiner ? ask_joiner : NULL;
    return TALWEG_OK;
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
    return tw_adopt_ledger(tw_owner_of(step), offsetof(tw_ledger, held_tensor));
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
