/* NAdam: Adam with Nesterov's momentum, which rises on a schedule of its own. */

typedef struct {
    float gradient_size, momentum_size, second_scale;
} Step;

float momentum_at(float t, Options o)
{
    const float log_096 = -0.0408219945F;
    return o.beta1 * (1 - 0.5F * exp(log_096 * t * o.momentum_decay));
}

Step rule_prepare(Options o, Scalars *k)
{
    const float mu = momentum_at(o.t, o), next_mu = momentum_at(o.t + 1, o);
    k->mu_product *= mu;
    return (Step){o.lr * (1 - mu) / (1 - k->mu_product),
                  o.lr * next_mu / (1 - k->mu_product * next_mu),
                  1 / bias_correction(o.log_beta2, o.t)};
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    s->exp_avg = blend(s->exp_avg, g, o.one_minus_beta1);
    s->exp_avg_sq = blend(s->exp_avg_sq, g * g, o.one_minus_beta2);
    return w - ratio(step.gradient_size * g + step.momentum_size * s->exp_avg,
                     root(s->exp_avg_sq * step.second_scale, o.eps_root, o.eps));
}
