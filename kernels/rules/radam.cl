/* RAdam: momentum alone until the mean square has enough samples, then Adam at a rate that makes up
 * for how few they are.
 * Liu et al., 2019, arXiv 1908.03265. */

typedef struct {
    float size;
    int adapts;
} Step;

/* coth(x) - 1 / x, for x up to 1/2. */
float langevin(float x)
{
    const float square = x * x;
    return x * (1 / 3.0F - square * (1 / 45.0F - square * (2 / 945.0F - square / 4725)));
}

/* The paper's rho_t = most - 2 t beta2^t / (1 - beta2^t). Early on, that is a small difference of
 * large terms, so both are expanded. */
float sample_count(Options o, float most)
{
    const float x = -o.log_beta2 / 2;
    if (o.t * x <= 0.5F)
        return o.t + (langevin(x) - o.t * langevin(o.t * x));
    return most - 2 * o.t / expm1(2 * o.t * x);
}

Step rule_prepare(Options o, Scalars *k)
{
    const float size = o.lr / bias_correction(o.log_beta1, o.t);
    const float most = 2 / o.one_minus_beta2 - 1, samples = sample_count(o, most);
    if (samples <= 5)
        return (Step){size, false};
    const float rectifier =
        (samples - 4) / (most - 4) * ((samples - 2) / (most - 2)) * (most / samples);
    return (Step){size * sqrt(rectifier * bias_correction(o.log_beta2, o.t)), true};
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    s->exp_avg = blend(s->exp_avg, g, o.one_minus_beta1);
    s->exp_avg_sq = blend_square(s->exp_avg_sq, g, o.one_minus_beta2);
    return w -
           step.size * (step.adapts ? ratio(s->exp_avg, sqrt(s->exp_avg_sq) + o.eps) : s->exp_avg);
}
