/* ADOPT: a moving average of gradients, each divided by the root mean square of those before it.
 * Taniguchi et al., 2024, arXiv 2411.02853. */

typedef struct {
    float rate, intake, square_intake, limit;
} Step;

#define RULE_RATE(step) (step).rate

/* The first gradient only starts the mean square. */
Step rule_prepare(Options o, Scalars *k)
{
    const bool is_first = o.t == 1;
    const float limit = o.clip_exp < 0 ? FLT_MAX : pow(fmax(o.t - 1, 1), o.clip_exp);
    return (Step){is_first ? 0 : o.lr, is_first ? 0 : o.one_minus_beta1,
                  is_first ? 1 : o.one_minus_beta2, limit};
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    const vec normalised = ratio(g, larger(o.eps, sqrt(s->exp_avg_sq)));
    s->exp_avg = blend(s->exp_avg, tw_confine(normalised, -step.limit, step.limit), step.intake);
    s->exp_avg_sq = blend_square(s->exp_avg_sq, g, step.square_intake);
    return fma(-step.rate, s->exp_avg, w);
}
