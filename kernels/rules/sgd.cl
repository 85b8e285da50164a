/* Gradient descent, with heavy-ball or Nesterov momentum.
 * Robbins and Monro, 1951; momentum as in Sutskever et al., 2013, PMLR 28. */

#define RULE_MOVES_BY_FIRST_SLOT(o) !(o).nesterov

typedef struct {
    float intake;
} Step;

Step rule_prepare(Options o, Scalars *k)
{
    /* The first gradient enters undamped. */
    return (Step){o.t == 1 || o.momentum == 0 ? 1 : o.one_minus_dampening};
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    s->momentum_buffer = o.momentum * s->momentum_buffer + step.intake * g;
    return w - o.lr * (o.nesterov ? g + o.momentum * s->momentum_buffer : s->momentum_buffer);
}
