/* AdaBelief: Adam that divides by how far gradients stray from their mean, not by their size.
 * Zhuang et al., 2020, arXiv 2010.07468. */

typedef struct {
    float size, eps;
} Step;

Step rule_prepare(Options o, Scalars *k)
{
    const float second = sqrt(bias_correction(o.log_beta2, o.t));
    return (Step){o.lr * second / bias_correction(o.log_beta1, o.t), o.eps * second};
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    s->exp_avg = blend(s->exp_avg, g, o.one_minus_beta1);
    const vec surprise = g - s->exp_avg;
    s->exp_avg_var = blend_square(s->exp_avg_var, surprise, o.one_minus_beta2) + o.eps_root;
    return w - step.size * ratio(s->exp_avg, sqrt(s->exp_avg_var) + step.eps);
}
