/* AdaGrad: divide the gradient by the root of the sum of its squares so far.
 * Duchi et al., 2011, JMLR 12. */

typedef struct {
    float lr;
} Step;

Step rule_prepare(Options o, Scalars *k)
{
    return (Step){o.lr / (1 + (o.t - 1) * o.lr_decay)};
}

vec rule_update(vec w, vec g, State *s, Options o, Step step)
{
    s->sum += g * g;
    return w - step.lr * ratio(g, root(s->sum, o.eps_root, o.eps));
}
