/* Rprop: each element's step grows while its gradient keeps its sign, and shrinks when it turns.
 * Riedmiller and Braun, 1993, IEEE International Conference on Neural Networks. */

vec rule_update(vec w, vec g, State *s, Options o)
{
    /* The product of the gradients themselves could underflow. */
    const vec agreement = sign_of(g) * s->prev;
    const vec change = agreement > 0 ? (vec)o.etaplus : agreement < 0 ? (vec)o.etaminus : (vec)1;
    const vec size = s->step_size == 0 ? (vec)o.lr : s->step_size;
    /* A size of 0 would read as one that has not started. */
    s->step_size = tw_confine(size * change, fmax(o.step_size_min, FLT_MIN), o.step_size_max);
    s->prev = agreement < 0 ? (vec)0 : g;
    return w - sign_of(s->prev) * s->step_size;
}
