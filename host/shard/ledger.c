/* One ledger for all ranks. Every step keeps it so, and any rank can read its statistics alone. */
#include <stdlib.h>

#include "common/squares.h"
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

static double squares_in(cl_float4 sum)
{
    const double magnified = sum.s[0], plain = sum.s[1], shrunk = sum.s[2];
    if (!isfinite(plain))
        return ldexp(shrunk, 2 * SQUARES_SHIFT);
    return plain < TINY_SQUARES ? ldexp(magnified, -2 * SQUARES_SHIFT) : plain;
}

static talweg_status sum_by_tensor(double *squares, cl_float4 *partials, const tw_step *step)
{
    TW_TRY(tw_read_bytes(step->device, step->partials.handle, 0, partials,
                         step->partial_count * sizeof *partials));
    for (const tw_updater *updater = step->updaters; updater; updater = updater->next)
        for (size_t i = 0; i < updater->bank.tensor_count; i++) {
            const tw_tensor_row *row = &updater->bank.rows[i];
            for (size_t tile = 0; tile < row->tile_count; tile++)
                squares[row->id] +=
                    squares_in(partials[updater->first_partial + row->first_tile + tile]);
        }
    return TALWEG_OK;
}

static talweg_status ask_joiner(tw_step *step)
{
    const talweg_optimizer *opt = owner_of(step);
    double *squares = calloc(opt->tensor_count + 1, sizeof *squares), total = 0;
    cl_float4 *partials = malloc((step->partial_count + 1) * sizeof *partials);
    talweg_status status =
        squares && partials ? sum_by_tensor(squares, partials, step) : TW_OUT_OF_MEMORY();
    if (status == TALWEG_OK &&
        !opt->joiner.call(&total, squares, opt->tensor_count, opt->joiner.user))
        status = TW_FAIL(TALWEG_CALLBACK_ERROR, "the joiner of the gradient's norm has failed");
    free(squares);
    free(partials);
    TW_TRY(status);
    const float sums[SCALES] = {(float)ldexp(total, 2 * SQUARES_SHIFT), (float)total,
                                (float)ldexp(total, -2 * SQUARES_SHIFT)};
    return tw_write_bytes(step->device, step->partials.handle, 0, sums,
                          step->partial_count ? sizeof sums : 0);
}

talweg_status talweg_join_norm(talweg_optimizer *opt, talweg_norm_joiner *joiner, void *user)
{
    TW_REQUIRE(opt);
    if (opt->hooks)
        return TW_FAIL(TALWEG_INVALID, "this optimizer has joined others, so its norm is already "
                                       "that of the whole model; give it no joiner");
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
