/* Schedule-free SGD: plain descent for z, which the driver averages.
 * Defazio et al., 2024, arXiv 2405.15682. */

typedef struct {
    float share;
} Step;

Step rule_prepare(Options o, Scalars *k)
{
    return (Step){tw_share_of_step(&k->total_weight, &k->lr_max, o.lr, o.weight_lr_power)};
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
    return fma(-o.lr, g, z);
}
