/* The schedule-free driver. The rule moves z, the average x follows z, and the parameters, where
 * the gradient is taken, lie between them: y = beta1 x + (1 - beta1) z. So y and z are all the
 * state. z is stored as an offset from y, so z and x follow what the caller writes to y. */
#pragma once

#include "step/values.cl"

/* The rule's first slot is z. It gives this step's share of the average, and beta1 with 1 - beta1.
 */
float rule_share(Step step);
float2 rule_mix(Options o);

#define ADVANCE tw_advance_schedule_free

INLINE tw_values tw_advance_schedule_free(const tw_tile *tile, const tw_plan *plan, tw_values old,
                                          vec g)
{
    tw_values next = old;
    const float share = rule_share(plan->step);
    const float one_minus_beta1 = rule_mix(plan->options).y;
    const vec decayed = fma(-plan->decoupled_decay, old.iterate, old.state.FIRST_SLOT);
    const vec z =
        tw_constrain(plan, rule_update(decayed, g, &next.state, plan->options, plan->step));
    vec y = old.iterate +
            fma(share, z - old.iterate, (1 - share) * one_minus_beta1 * (z - old.state.FIRST_SLOT));
    if (!USUALLY(!plan->constrains))
        y = tw_confine(y, plan->lower_bound, plan->upper_bound);
    next.state.FIRST_SLOT = z;
    next.param = next.iterate = y;
    return next;
}

/* Works out x. */
kernel void tw_refresh_average(BANK_ARGUMENTS)
{
    OPEN_TILE()
    OPEN_PLAN(true)
    if (!tw_is_present(&tile, ROLE_PARAM))
        return;
    const float2 weights = rule_mix(plan.options);
    FOR_EACH_VECTOR (i, &tile) {
        const tw_values now = tw_load_values(&tile, &plan, i);
        const vec y = now.param, z = now.state.FIRST_SLOT;
        const vec x =
            tw_confine(fma(weights.y / weights.x, y - z, y), plan.lower_bound, plan.upper_bound);
        tw_store_nearest(&tile, ROLE_AVERAGE, i, (tw_is_finite(x) & (y != z)) ? x : y);
    }
}

#include "step/update.cl"
