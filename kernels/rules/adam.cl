/* Adam: a moving average of the gradient, over the root of a moving average of its square.
 * Kingma and Ba, 2014, arXiv 1412.6980. */

typedef struct {
    float size, eps_root, eps;
} Step;

/* Both bias corrections fold into three scalars, so that they cost an element nothing. */
Step rule_prepare(Options o, Scalars *k)
{
    const float first = o.bias_correction ? bias_correction(o.log_beta1, o.t) : 1;
    const float second = o.bias_correction ? bias_correction(o.log_beta2, o.t) : 1;
    const float eps = o.eps_hat ? o.eps : o.eps * sqrt(second);
    return (Step){o.lr * sqrt(second) / first, o.eps_root * second, eps};
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    s->exp_avg = blend(s->exp_avg, g, o.one_minus_beta1);
    vec second = s->exp_avg_sq = blend_square(s->exp_avg_sq, g, o.one_minus_beta2);
    if (o.amsgrad)
        second = s->max_exp_avg_sq = larger(s->max_exp_avg_sq, second);
    return fma(-step.size, ratio(s->exp_avg, root(second, step.eps_root, step.eps)), w);
}
