/* NAdam: Adam with Nesterov's momentum, which rises on a schedule of its own.
 * Dozat, 2016, "Incorporating Nesterov Momentum into Adam". */

typedef struct {
    float gradient_size, momentum_size, eps_root, eps;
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
    const float second = bias_correction(o.log_beta2, o.t), size = o.lr * sqrt(second);
    return (Step){size * (1 - mu) / (1 - k->mu_product),
                  size * next_mu / (1 - k->mu_product * next_mu), o.eps_root * second,
                  o.eps * sqrt(second)};
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    s->exp_avg = blend(s->exp_avg, g, o.one_minus_beta1);
    s->exp_avg_sq = blend_square(s->exp_avg_sq, g, o.one_minus_beta2);
    return w - ratio(step.gradient_size * g + step.momentum_size * s->exp_avg,
                     root(s->exp_avg_sq, step.eps_root, step.eps));
}
