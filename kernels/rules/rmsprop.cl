/* RMSProp: divide the gradient by a running root mean square of itself, or by its deviation.
 * Tieleman and Hinton, 2012, Neural Networks for Machine Learning, lecture 6.5. */

vec rule_update(vec w, vec g, State *s, Options o)
{
    const vec square_avg = blend_square(s->square_avg, g, o.one_minus_alpha);
    vec spread = square_avg;
    if (o.centered) {
        /* square_avg - grad_avg^2 after this step, in a form that rounding cannot cancel to 0. */
        const vec variance = variance_from(s->square_avg, s->grad_avg);
        const vec surprise = g - s->grad_avg;
        spread = o.alpha * (variance + o.one_minus_alpha * surprise * surprise);
        s->grad_avg = blend(s->grad_avg, g, o.one_minus_alpha);
    }
    s->square_avg = square_avg;
    s->momentum_buffer =
        o.momentum * s->momentum_buffer + ratio(g, root(spread, o.eps_root, o.eps));
    return w - o.lr * s->momentum_buffer;
}
