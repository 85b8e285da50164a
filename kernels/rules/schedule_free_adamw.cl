/* Schedule-free AdamW: Adam without momentum for z, which the driver averages.
 * Defazio et al., 2024, arXiv 2405.15682. */

typedef struct {
    float share, size, eps;
} Step;

Step rule_prepare(Options o, Scalars *k)
{
    const float correction = sqrt(bias_correction(o.log_beta2, o.t));
    return (Step){tw_share_of_step(&k->total_weight, &k->lr_max, o.lr, o.weight_lr_power),
                  o.lr * correction, o.eps * correction};
}

float rule_share(Step step)
{
    return step.share;
}

float2 rule_mix(Options o)
{
    return (float2)(o.beta1, o.one_minus_beta1);
}

vec rule_update(vec z, vec g, State *s, Options o, Step step)
{
    s->exp_avg_sq = blend_square(s->exp_avg_sq, g, o.one_minus_beta2);
    return fma(-step.size, ratio(g, sqrt(s->exp_avg_sq) + step.eps), z);
}
