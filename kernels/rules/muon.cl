/* Muon: momentum, with every singular value of its matrix brought near 1.
 * Jordan et al., 2024, kellerjordan.github.io/posts/muon. */

typedef struct {
    float size;
} Step;

Step rule_prepare(Options o, Scalars *k)
{
    const bool matches_adamw = o.adjust_lr_fn == 1, is_plain = o.adjust_lr_fn == 2;
    if (is_plain)
        return (Step){o.lr};
    const float rows = o.tw_matrix_rows, columns = o.tw_matrix_columns;
    return (Step){
        o.lr * (matches_adamw ? 0.2F * sqrt(fmax(rows, columns)) : sqrt(fmax(rows / columns, 1)))};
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
