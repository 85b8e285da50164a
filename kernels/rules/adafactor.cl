/* Adafactor: RMSProp whose mean square, for a matrix, is kept as a row and a column. Its steps are
 * clipped, and relative to the size of the weights.
 * Shazeer and Stern, 2018, arXiv 1804.04235. */

typedef struct {
    float intake, least_mean;
    float largest_scale, size;
} Step;

Step rule_prepare(Options o, Scalars *k)
{
    return (Step){pow(o.t, o.beta2_decay), o.eps1, fmin(1 / o.eps1, FLT_MAX)};
}

float rule_intake(Step step)
{
    return step.intake;
}

float rule_least_mean(Step step)
{
    return step.least_mean;
}

vec direction(vec g, State *s, Options o, Step step)
{
    if (HAS_SHAPED_STATE)
        return g * tw_confine(s->tw_preconditioned, 0, step.largest_scale);
    s->variance = blend_square(s->variance, g, step.intake);
    return ratio(g, sqrt(larger(o.eps1 * o.eps1, s->variance)));
}

Pair rule_survey(vec w, vec g, State *s, Options o, Step step)
{
    return (Pair){w, direction(g, s, o, step)};
}

void rule_adapt(Options *o, float weights, float update, Step *step)
{
    const float to_rms = 1 / sqrt(o->rows * o->columns);
    const float rate = o->relative_step ? fmin(o->lr, 1 / sqrt(o->t)) : o->lr;
    const float scale = o->scale_parameter ? fmax(weights * to_rms, o->eps2) : 1;
    step->size = rate * scale / fmax(update * to_rms / o->d, 1);
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    return fma(-step.size, direction(g, s, o, step), w);
}
