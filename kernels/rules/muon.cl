/* Muon: momentum, with every singular value of its matrix brought near 1.
 * Jordan et al., 2024, kellerjordan.github.io/posts/muon. */

typedef struct {
    float size;
} Step;

Step rule_prepare(Options o, Scalars *k)
{
    return (Step){o.lr * tw_rate_of_shape(o.adjust_lr_fn, o.tw_matrix_rows, o.tw_matrix_columns)};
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
