/* CHAINS multiply-adds that wait for nothing but themselves, again and again. */
#pragma OPENCL FP_CONTRACT ON

kernel void peak(global vec *out, float factor, uint turns)
{
    vec sums[CHAINS];
#pragma unroll
    for (uint i = 0; i < CHAINS; i++)
        sums[i] = (vec)(i + get_global_id(0));
#pragma unroll 8
    for (uint turn = 0; turn < turns; turn++) {
#pragma unroll
        for (uint i = 0; i < CHAINS; i++)
            sums[i] = sums[i] * factor + factor;
    }
    vec total = 0;
#pragma unroll
    for (uint i = 0; i < CHAINS; i++)
        total += sums[i];
    out[get_global_id(0)] = total;
}
