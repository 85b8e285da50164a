/* Lion: move every element by the same amount, against a blend of momentum and gradient.
 * Chen et al., 2023, arXiv 2302.06675. */

vec rule_update(vec w, vec g, State *s, Options o)
{
    const vec direction = sign_of(blend(s->exp_avg, g, o.one_minus_beta1));
    s->exp_avg = blend(s->exp_avg, g, o.one_minus_beta2);
    return w - o.lr * direction;
}
