/* AdaDelta: scale the gradient by the size of recent updates over the size of recent gradients.
 * Zeiler, 2012, arXiv 1212.5701. */

vec rule_update(vec w, vec g, State *s, Options o)
{
    s->square_avg = blend_square(s->square_avg, g, o.one_minus_rho);
    /* The powers of two cancel, and keep the ratio from underflowing after a huge gradient. */
    const vec delta =
        g * (0x1p-20F * sqrt(ratio(0x1p40F * (s->acc_delta + o.eps), s->square_avg + o.eps)));
    s->acc_delta = blend_square(s->acc_delta, delta, o.one_minus_rho);
    return w - o.lr * delta;
}
