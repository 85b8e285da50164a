/* LARS: momentum over steps that are each a fixed share of the tensor's norm.
 * You et al., 2017, arXiv 1708.03888. */

Pair rule_survey(vec w, vec g, State *s, Options o)
{
    const float added = o.sum_of_norms ? 0 : o.weight_decay;
    const float removed = o.sum_of_norms ? o.tw_coupled_decay : 0;
    return (Pair){w, fma(added, w, g) - removed * w};
}

void rule_adapt(Options *o, float weights, float gradient)
{
    const float decay = o->sum_of_norms ? (o->weight_decay + o->tw_coupled_decay) * weights : 0;
    if (o->trust_ratio && gradient > 0)
        o->lr = tw_trusted_rate(o->lr, o->trust_coefficient * weights, gradient + decay + o->eps);
}

vec rule_update(vec w, vec g, State *s, Options o)
{
    const vec move = o.lr * g;
    s->momentum_buffer = fma(o.momentum, s->momentum_buffer, move);
    return w - (o.nesterov ? fma(o.momentum, s->momentum_buffer, move) : s->momentum_buffer);
}
