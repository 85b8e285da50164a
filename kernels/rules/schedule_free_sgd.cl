/* Schedule-free SGD: plain descent for z, which the driver averages. */

typedef struct {
    float share;
} Step;

Step rule_prepare(Options o, Scalars *k)
{
    return (Step){share_of_step(&k->total_weight, &k->lr_max, o.lr, o.weight_lr_power)};
}

vec rule_update(vec z, vec g, State *s, Options o, Step step)
{
    return fma(-o.lr, g, z);
}
