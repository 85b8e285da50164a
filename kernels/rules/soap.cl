/* SOAP: Adam in the eigenbasis of Shampoo's statistics. A matrix takes that step in
 * drivers/eigenbasis.cl, and any other tensor takes Adam's here.
 * Vyas et al., 2024, arXiv 2409.11321. */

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
    if (HAS_SHAPED_STATE) {
        s->exp_avg = s->tw_mean;
        s->exp_avg_sq = s->tw_mean_square;
        return fma(-o.lr, s->tw_preconditioned, w);
    }
    s->exp_avg = blend(s->exp_avg, g, o.one_minus_beta1);
    s->exp_avg_sq = blend_square(s->exp_avg_sq, g, o.one_minus_beta2);
    return fma(-step.size, ratio(s->exp_avg, root(s->exp_avg_sq, 0, step.eps)), w);
}
