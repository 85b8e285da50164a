/* AdEMAMix: Adam with a second, much slower average of the gradient added to its momentum.
 * Pagliardini et al., 2024, arXiv 2409.03137. */

typedef struct {
    float fast_size, slow_size, one_minus_beta3;
    float eps_root, eps;
} Step;

/* The slow average's half-life grows linearly from the fast one's. */
float slow_intake(Options o)
{
    if (o.t >= o.beta3_warmup)
        return o.one_minus_beta3;
    const float done = o.t / o.beta3_warmup;
    return -expm1(1 / ((1 - done) / o.log_beta1 + done / o.log_beta3));
}

Step rule_prepare(Options o, Scalars *k)
{
    const float second = bias_correction(o.log_beta2, o.t), size = o.lr * sqrt(second);
    const float alpha = o.t < o.alpha_warmup ? o.alpha * o.t / o.alpha_warmup : o.alpha;
    return (Step){size / bias_correction(o.log_beta1, o.t), size * alpha, slow_intake(o),
                  o.eps_root * second, o.eps * sqrt(second)};
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    s->exp_avg_fast = blend(s->exp_avg_fast, g, o.one_minus_beta1);
    s->exp_avg_slow = blend(s->exp_avg_slow, g, step.one_minus_beta3);
    s->exp_avg_sq = blend_square(s->exp_avg_sq, g, o.one_minus_beta2);
    return w - ratio(step.fast_size * s->exp_avg_fast + step.slow_size * s->exp_avg_slow,
                     root(s->exp_avg_sq, step.eps_root, step.eps));
}
