/* The pooled driver. The update adds up the rule's pair, of which the second is never negative.
 * After it, the rule's scalars learn the two sums over all of the optimizer's tensors. Those share
 * one set of scalars, in the ledger. */
#pragma once

#define POOLS_SCALARS true

#include "step/values.cl"

#include "common/reduce.cl"

/* From the weights before the update, and the state after it. */
Pair rule_tally(vec w, vec g, State *s, Options o, Step step);
void rule_conclude(Scalars *k, Options o, float first, float second);

INLINE float tw_sum_finite(vec x)
{
    return tw_sum_elements(tw_is_finite(x) ? x : (vec)0);
}

/* Past a tensor's end, and where an element is held back, g is 0. */
INLINE void tw_add_to_tally(tw_tally *tally, const tw_plan *plan, vec w, vec g, tw_values next)
{
    const Pair pair = rule_tally(w, g, &next.state, plan->options, plan->step);
    tally->first += tw_sum_finite(pair.first);
    tally->second += tw_sum_finite(pair.second);
}

/* The sum over tiles takes no signs, so a negative term has a lane of its own. */
INLINE void tw_leave_tally(const tw_tally *tally, const tw_tile *tile, tw_launch launch,
                           local float4 *scratch)
{
    const float4 sums = tw_sum_group((float4)(tally->first, tally->second, 0, 0), scratch);
    /* The tile's number is worked out again, so that it holds no register during the update. */
    if (get_local_id(0) == 0)
        tile->partials[launch.first_partial + launch.first_tile + get_group_id(0)] =
            (float4)(fmax(sums.x, 0), fmax(-sums.x, 0), sums.y, 0);
}

#define TALLY tw_add_to_tally
#define LEAVE_TALLY tw_leave_tally

/* Runs on one tensor, whose group gives the options. */
kernel void tw_conclude(BANK_ARGUMENTS)
{
    OPEN_TILE()
    if (!tw_leads_tensor(&tile) || (launch.measured && ledger->skip))
        return;
    tw_plan plan;
    tw_load_scalars(&plan, ledger->scalars);
    rule_conclude(&plan.scalars, tw_load_options(&tile, &groups[tile.tensor.group], 0, 0),
                  ledger->pooled[0], ledger->pooled[1]);
    tw_store_scalars(ledger->scalars, &plan);
}

#include "step/update.cl"
