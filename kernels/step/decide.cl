/* Turns the tiles' sums of squares into the step's verdict. */
#pragma once

#include "step/settings.h"
#include "step/total.cl"

#define SMALLEST_LOSS_SCALE 0x1p-60F
#define LARGEST_LOSS_SCALE 0x1p60F

/* As frexp, which Oclgrind cannot follow. `x` is finite and not negative. */
CALLED_ON_CPU float tw_split_exponent(float x, int *exponent)
{
    *exponent = x > 0 ? ilogb(x) : 0;
    return ldexp(x, -*exponent);
}

/* Makes the factors' product numerator / (denominator * 2^exponent). */
CALLED_ON_CPU void tw_set_factors(global tw_ledger *ledger, float numerator, float denominator,
                                  int exponent)
{
    int above, below;
    const float mantissa =
        tw_split_exponent(numerator, &above) / tw_split_exponent(denominator, &below);
    const int shift = above - below - exponent;
    ledger->factors[0] = ldexp(1.0F, shift / 2);
    ledger->factors[1] = ldexp(mantissa, shift - shift / 2);
}

INLINE void tw_adapt_loss_scale(global tw_ledger *ledger, tw_policy policy, bool finite)
{
    const bool grows = finite && ledger->finite_streak + 1 >= policy.growth_interval;
    const float change = grows ? policy.growth_factor : finite ? 1 : policy.backoff_factor;
    ledger->loss_scale =
        clamp(ledger->loss_scale * change, SMALLEST_LOSS_SCALE, LARGEST_LOSS_SCALE);
    ledger->finite_streak = finite && !grows ? ledger->finite_streak + 1 : 0;
}

INLINE void tw_count_skips(global tw_ledger *ledger, tw_policy policy, bool finite)
{
    ledger->skipped += ledger->skip;
    ledger->skip_streak = ledger->skip ? ledger->skip_streak + 1 : 0;
    ledger->stalls += ledger->skip && ledger->skip_streak % STALL_STEPS == 0;
    ledger->unexpected_skips += !finite && !policy.expects_skips;
    if (ledger->skip)
        ledger->skip_tensor = ledger->suspect_tensor;
    ledger->suspect_tensor = 0;
}

kernel void tw_decide(global const float4 *partials, uint count, global tw_ledger *ledger,
                      tw_policy policy)
{
    local ulong4 scratch[GROUP_SIZE];
    const float4 squares = tw_total_of(partials, count, ledger, scratch);
    if (get_local_id(0) != 0)
        return;

    int exponent, divisor_exponent;
    const float scaled_norm = tw_norm_of(squares, &exponent);
    const float divisor = ledger->loss_scale * policy.micro_batches;
    ledger->unscale = 1 / divisor;
    ledger->norm = scaled_norm / tw_split_exponent(divisor, &divisor_exponent);
    ledger->norm_exponent = exponent - divisor_exponent;
    const float norm = ldexp(ledger->norm, ledger->norm_exponent);

    const bool finite = isfinite(scaled_norm);
    ledger->skip = !finite || norm > policy.skip_norm;
    tw_count_skips(ledger, policy, finite);
    if (finite && norm > policy.clip_norm)
        tw_set_factors(ledger, policy.clip_norm, scaled_norm, exponent);
    else
        tw_set_factors(ledger, 1, divisor, 0);
    if (policy.growth_interval)
        tw_adapt_loss_scale(ledger, policy, finite);
}

/* Sets the factors that give the gradient the length `radius`, and leaves the rest alone. */
kernel void tw_aim(global const float4 *partials, uint count, global tw_ledger *ledger,
                   float radius)
{
    local ulong4 scratch[GROUP_SIZE];
    const float4 squares = tw_total_of(partials, count, ledger, scratch);
    if (get_local_id(0) != 0)
        return;

    ledger->suspect_tensor = 0;
    int exponent;
    const float norm = tw_norm_of(squares, &exponent);
    if (isfinite(norm) && norm > 0)
        tw_set_factors(ledger, radius, norm, exponent);
    else
        tw_set_factors(ledger, 0, 1, 0);
}

/* For drivers/pooled.cl. */
kernel void tw_pool(global const float4 *partials, uint count, global tw_ledger *ledger)
{
    local ulong4 scratch[GROUP_SIZE];
    const float4 sums = tw_total_of(partials, count, ledger, scratch);
    if (get_local_id(0) != 0)
        return;
    ledger->pooled[0] = sums.x - sums.y;
    ledger->pooled[1] = sums.z;
}
