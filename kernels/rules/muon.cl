/* Muon: momentum, with every singular value of its matrix brought near 1.
 * Jordan et al., 2024, kellerjordan.github.io/posts/muon. */

typedef struct {
    float size;
} Step;

Step rule_prepare(Options o, Scalars *k)
{
    enum {
        ORIGINAL,
        MATCH_RMS_ADAMW,
        NONE,
        SPECTRAL_UNCLAMPED
    };
    const float rows = o.tw_matrix_rows, columns = o.tw_matrix_columns;
    switch (o.adjust_lr_fn) {
    case ORIGINAL:
        return (Step){o.lr * sqrt(fmax(rows / columns, 1))};
    case MATCH_RMS_ADAMW:
        return (Step){o.lr * (0.2F * sqrt(fmax(rows, columns)))};
    case SPECTRAL_UNCLAMPED:
        return (Step){o.lr * sqrt(rows / columns)};
    default:
        return (Step){o.lr};
    }
}

Pair rule_survey(vec w, vec g, State *s, Options o, Step step)
{
    const vec momentum = blend(s->momentum_buffer, g, o.one_minus_momentum);
    return (Pair){o.nesterov ? blend(momentum, g, o.one_minus_momentum) : momentum, (vec)0};
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    s->momentum_buffer = blend(s->momentum_buffer, g, o.one_minus_momentum);
    return fma(-step.size, s->tw_preconditioned, w);
}
