/* Adam: a moving average of the gradient, over the root of a moving average of its square. */

typedef struct {
    float size, second_scale;
} Step;

Step rule_prepare(Options o, Scalars *k)
{
    if (!o.bias_correction)
        return (Step){o.lr, 1};
    return (Step){o.lr / bias_correction(o.log_beta1, o.t), 1 / bias_correction(o.log_beta2, o.t)};
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    s->exp_avg = blend(s->exp_avg, g, o.one_minus_beta1);
    vec second = s->exp_avg_sq = blend(s->exp_avg_sq, g * g, o.one_minus_beta2);
    if (o.amsgrad)
        second = s->max_exp_avg_sq = larger(s->max_exp_avg_sq, second);
    return w - step.size * ratio(s->exp_avg, root(second * step.second_scale, o.eps_root, o.eps));
}
