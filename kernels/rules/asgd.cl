/* Averaged SGD: descent at a falling rate, and the mean of the iterates after step t0.
 * Polyak and Juditsky, 1992, SIAM Journal on Control and Optimization 30(4). */

typedef struct {
    float eta, mu;
} Step;

/* Each step leaves the rate and the weight for the next. */
Step rule_prepare(Options o, Scalars *k)
{
    const Step step = {o.t == 1 ? o.lr : k->eta, k->mu};
    k->eta = o.lr * exp(-o.alpha * log1p(o.lambd * o.lr * o.t));
    k->mu = 1 / fmax(o.t - o.t0, 1);
    return step;
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    w -= step.eta * (g + o.lambd * w);
    s->ax = tw_approach(s->ax, w, step.mu, s->tw_dither);
    return w;
}
