// The perceptron's work besides its matrix products. Matrices are row-major with a row for each
// sample, and a launch is columns by rows.

// Copies the samples that order[first...] names, with pixels from 0 to 1. A work-item takes 16
// pixels, which a CPU converts as one vector.
kernel void gather(global float *inputs, global uchar *targets, global const uchar *images,
                   global const uchar *labels, global const uint *order, uint first, uint pixels)
{
    const size_t column = 16 * get_global_id(0), row = get_global_id(1);
    const size_t sample = order[first + row];
    images += sample * pixels;
    inputs += row * pixels;
    if (column + 16 <= pixels)
        vstore16(convert_float16(vload16(0, images + column)) / 255.0f, 0, inputs + column);
    else
        for (size_t i = column; i < pixels; i++)
            inputs[i] = images[i] / 255.0f;
    if (column == 0)
        targets[row] = labels[sample];
}

// Adds the bias and cuts off below `floor`: 0 is ReLU. Unlike fmax, this lets a NaN through.
kernel void activate(global float *x, global const float *bias, uint bias_offset, uint width,
                     float floor)
{
    const size_t column = get_global_id(0), at = get_global_id(1) * width + column;
    if (column >= width)
        return;
    const float sum = x[at] + bias[bias_offset + column];
    x[at] = sum < floor ? floor : sum;
}

// Softmax cross-entropy, with a work-item for each sample: writes the gradient of `weight` times
// the scaled loss, and adds the loss and whether the guess was right to that row's tally.
kernel void cross_entropy(global float *delta, global float2 *tally, global const float *logits,
                          global const uchar *targets, global const float *loss_scale,
                          uint scale_offset, uint rows, uint classes, float weight, uint counted)
{
    const size_t row = get_global_id(0);
    if (row >= rows)
        return;
    logits += row * classes;
    delta += row * classes;

    uint guess = 0;
    for (uint c = 1; c < classes; c++)
        guess = logits[c] > logits[guess] ? c : guess;
    float sum = 0;
    for (uint c = 0; c < classes; c++)
        sum += exp(logits[c] - logits[guess]);

    const uint target = targets[row];
    const float factor = weight * loss_scale[scale_offset];
    for (uint c = 0; c < classes; c++)
        delta[c] = factor * (exp(logits[c] - logits[guess]) / sum - (c == target));
    if (counted)
        tally[row] += (float2)(log(sum) + (logits[guess] - logits[target]), guess == target);
}

kernel void relu_backward(global float *delta, global const float *activation, uint width)
{
    const size_t column = get_global_id(0), at = get_global_id(1) * width + column;
    if (column < width)
        delta[at] = activation[at] > 0 ? delta[at] : 0;
}

kernel void sum_rows(global float *sums, uint offset, global const float *x, uint rows, uint width,
                     uint accumulate)
{
    const size_t column = get_global_id(0);
    if (column >= width)
        return;
    float sum = accumulate ? sums[offset + column] : 0;
    for (size_t row = 0; row < rows; row++)
        sum += x[row * width + column];
    sums[offset + column] = sum;
}

kernel void widen_bf16(global float *wide, global const ushort *narrow, uint offset, uint count)
{
    const size_t i = get_global_id(0);
    if (i < count)
        wide[i] = as_float((uint)narrow[offset + i] << 16);
}

kernel void widen_f16(global float *wide, global const half *narrow, uint offset, uint count)
{
    const size_t i = get_global_id(0);
    if (i < count)
        wide[i] = vload_half(offset + i, narrow);
}

// Both round to nearest even and keep infinities and NaNs, which a dynamic loss scale must see.
kernel void narrow_bf16(global const float *wide, global ushort *narrow, uint offset, uint count)
{
    const size_t i = get_global_id(0);
    if (i >= count)
        return;
    const uint bits = as_uint(wide[i]);
    narrow[offset + i] = isnan(wide[i]) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

kernel void narrow_f16(global const float *wide, global half *narrow, uint offset, uint count)
{
    const size_t i = get_global_id(0);
    if (i < count)
        vstore_half_rte(wide[i], offset + i, narrow);
}
