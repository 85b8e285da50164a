/* Gradient descent along a moving average of the gradients.
 * Polyak, 1964, "Some methods of speeding up the convergence of iteration methods". */

vec rule_update(vec w, vec g, State *s, Options o)
{
    s->exp_avg = blend(s->exp_avg, g, o.one_minus_beta1);
    return w - o.lr * s->exp_avg;
}
