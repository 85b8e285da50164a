/* AdaDelta: scale the gradient by the size of recent updates over the size of recent gradients. */

vec rule_update(vec w, vec g, State *s, Options o)
{
    s->square_avg = blend(s->square_avg, g * g, o.one_minus_rho);
    const vec delta = g * sqrt(ratio(s->acc_delta + o.eps, s->square_avg + o.eps));
    s->acc_delta = blend(s->acc_delta, delta * delta, o.one_minus_rho);
    return w - o.lr * delta;
}
