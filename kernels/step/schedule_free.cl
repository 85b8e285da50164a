/* The schedule-free driver. The rule moves z, the average x follows z, and the parameters, where
 * the gradient is taken, lie between them: y = beta1 x + (1 - beta1) z. */

/* x is worked out from y, so that parameters that the caller overwrites count. */
INLINE Values advance(const Tile *tile, const Plan *plan, Values old, vec g)
{
    Values next = old;
    const float share = plan->step.share, beta1 = plan->options.beta1;
    const float one_minus_beta1 = plan->options.one_minus_beta1;
    const vec decayed = fma(-plan->decoupled_decay, old.iterate, old.state.z);
    const vec z = constrain(plan, rule_update(decayed, g, &next.state, plan->options, plan->step));
    vec y = old.iterate +
            fma(share, z - old.iterate, (1 - share) * one_minus_beta1 * (z - old.state.z));
    vec x = fma(one_minus_beta1 / beta1, y - z, y);
    if (!USUALLY(!plan->constrains)) {
        y = confine(y, plan->lower_bound, plan->upper_bound);
        x = confine(x, plan->lower_bound, plan->upper_bound);
    }
    next.state.z = z;
    next.param = next.iterate = y;
    next.average = x;
    return next;
}
