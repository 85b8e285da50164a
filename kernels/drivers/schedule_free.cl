/* The schedule-free driver. The rule moves z, the average x follows z, and the parameters, where
 * the gradient is taken, lie between them: y = beta1 x + (1 - beta1) z. */
#pragma once

#include "step/values.cl"

/* The rule's first slot is z. It gives this step's share of the average, and beta1 with 1 - beta1.
 */
float rule_share(Step step);
float2 rule_mix(Options o);

#define ADVANCE tw_advance_schedule_free

/* x is worked out from y, so that parameters that the caller overwrites count. */
INLINE tw_values tw_advance_schedule_free(const tw_tile *tile, const tw_plan *plan, tw_values old,
                                          vec g)
{
    tw_values next = old;
    const float share = rule_share(plan->step), beta1 = rule_mix(plan->options).x;
    const float one_minus_beta1 = rule_mix(plan->options).y;
    const vec decayed = fma(-plan->decoupled_decay, old.iterate, old.state.FIRST_SLOT);
    const vec z =
        tw_constrain(plan, rule_update(decayed, g, &next.state, plan->options, plan->step));
    vec y = old.iterate +
            fma(share, z - old.iterate, (1 - share) * one_minus_beta1 * (z - old.state.FIRST_SLOT));
    vec x = fma(one_minus_beta1 / beta1, y - z, y);
    if (!USUALLY(!plan->constrains)) {
        y = tw_confine(y, plan->lower_bound, plan->upper_bound);
        x = tw_confine(x, plan->lower_bound, plan->upper_bound);
    }
    next.state.FIRST_SLOT = z;
    next.param = next.iterate = y;
    next.average = x;
    return next;
}

#include "step/update.cl"
