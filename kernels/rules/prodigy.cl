/* Prodigy: Adam at a rate of d, a growing estimate of the distance from the start to a solution.
 * Mishchenko and Defazio, 2023, arXiv 2306.06101, algorithm 4. */

typedef struct {
    float d, rate;
    float fading, s_weight, progress_weight;
} Step;

#define RULE_RATE(step) (step).rate

float distance_so_far(const Scalars *k, Options o)
{
    return k->d > 0 ? k->d : o.d0;
}

/* 1 - beta3 */
float fading(Options o)
{
    return o.beta3 < 0 ? bias_correction(o.log_beta2, 0.5F) : o.one_minus_beta3;
}

/* Both sums are in units of d0, or they would start near the bottom of fp32's range. */
Step rule_prepare(Options o, Scalars *k)
{
    const float d = distance_so_far(k, o);
    const float correction =
        sqrt(bias_correction(o.log_beta2, o.t)) / bias_correction(o.log_beta1, o.t);
    const float rate = d * o.lr * (o.bias_correction ? correction : 1);
    const float s_rate = o.safeguard_warmup && o.lr > 0 ? d : rate;
    return (Step){d, rate, fading(o), d / o.d0 * s_rate, d / o.d0 * rate};
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    s->exp_avg = blend(s->exp_avg, step.d * g, o.one_minus_beta1);
    s->exp_avg_sq = blend_square(s->exp_avg_sq, step.d * g, o.one_minus_beta2);
    s->s = fma(step.s_weight, g, fma(-step.fading, s->s, s->s));
    return fma(-step.rate, ratio(s->exp_avg, root(s->exp_avg_sq, 0, step.d * o.eps)), w);
}

Pair rule_tally(vec w, vec g, State *s, Options o, Step step)
{
    return (Pair){step.progress_weight * g * (s->p0 - w), magnitude(s->s)};
}

void rule_conclude(Scalars *k, Options o, float progress, float s_norm)
{
    k->d_numerator = fma(-fading(o), k->d_numerator, k->d_numerator) + progress;
    const float d = distance_so_far(k, o);
    const float estimate = s_norm > 0 ? o.d_coef * k->d_numerator / s_norm : 0;
    k->d_max = fmax(fmax(k->d_max, d), estimate);
    /* The first rise is from an arbitrary start, and has no limit. */
    k->d = d == o.d0 ? k->d_max : fmin(k->d_max, d * o.growth_rate);
}
