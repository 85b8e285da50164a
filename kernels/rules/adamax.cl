/* Adamax: Adam with a fading maximum of the gradient's size in place of its root mean square.
 * Kingma and Ba, 2014, arXiv 1412.6980. */

typedef struct {
    float size;
} Step;

Step rule_prepare(Options o, Scalars *k)
{
    return (Step){o.lr / bias_correction(o.log_beta1, o.t)};
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    s->exp_avg = blend(s->exp_avg, g, o.one_minus_beta1);
    s->exp_inf = larger(s->exp_inf - o.one_minus_beta2 * s->exp_inf, magnitude(g) + o.eps);
    return w - step.size * ratio(s->exp_avg, s->exp_inf);
}
