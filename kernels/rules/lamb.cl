/* LAMB: AdamW at a rate that moves each tensor by the same share of its norm.
 * You et al., 2019, arXiv 1904.00962. */

typedef struct {
    float correction, eps_root, eps;
} Step;

Step rule_prepare(Options o, Scalars *k)
{
    const float second = bias_correction(o.log_beta2, o.t);
    return (Step){sqrt(second) / bias_correction(o.log_beta1, o.t), o.eps_root * second,
                  o.eps * sqrt(second)};
}

vec direction(vec g, State *s, Options o, Step step)
{
    s->exp_avg = blend(s->exp_avg, g, o.one_minus_beta1);
    s->exp_avg_sq = blend_square(s->exp_avg_sq, g, o.one_minus_beta2);
    return step.correction * ratio(s->exp_avg, root(s->exp_avg_sq, step.eps_root, step.eps));
}

Pair rule_survey(vec w, vec g, State *s, Options o, Step step)
{
    return (Pair){w, fma(o.weight_decay, w, direction(g, s, o, step))};
}

void rule_adapt(Options *o, float weights, float update, Step *step)
{
    if (o->trust_ratio)
        o->lr = tw_trusted_rate(o->lr, weights, update);
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    return fma(-o.lr, direction(g, s, o, step), w);
}
