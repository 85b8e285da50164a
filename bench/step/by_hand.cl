/* AdamW's kernels as a program without Talweg would have them. */

/* CLBlast has neither a root nor a quotient, so its chain ends here. */
kernel void finish_adamw(global float *w, global const float *g, global float *m, global float *v,
                         uint count, float rate, float second_scale)
{
    const uint i = get_global_id(0);
    if (i < count)
        w[i] -= rate * m[i] / (sqrt(v[i] * second_scale) + 1e-8F);
}

kernel void adamw(global float *restrict w, global const float *restrict g,
                  global float *restrict m, global float *restrict v, uint count, float rate,
                  float second_scale)
{
    const uint i = get_global_id(0);
    if (i < count) {
        m[i] = 0.9F * m[i] + 0.1F * g[i];
        v[i] = 0.999F * v[i] + 0.001F * g[i] * g[i];
        w[i] = (1 - 1e-5F) * w[i] - rate * m[i] / (sqrt(v[i] * second_scale) + 1e-8F);
    }
}
