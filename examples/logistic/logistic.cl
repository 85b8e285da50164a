// Multinomial logistic regression. The unknowns are a row of CLASSES weights for each pixel, and
// a last row of biases. The host defines FP64, PIXELS, CLASSES and CHUNK.
#if FP64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double real;
typedef double16 scores;
#else
typedef float real;
typedef float16 scores;
#endif

// One number for each class, and zeros after the last.
typedef union {
    scores all;
    real of[16];
} by_class;

// Pads each row to a whole vector.
kernel void widen(global scores *rows, global const real *unknowns)
{
    const size_t row = get_global_id(0);
    if (row > PIXELS)
        return;
    by_class weights = {0};
    for (int c = 0; c < CLASSES; c++)
        weights.of[c] = unknowns[row * CLASSES + c];
    rows[row] = weights.all;
}

by_class score(global const scores *rows, global const uchar *image)
{
    scores sum = 0;
    for (int pixel = 0; pixel < PIXELS; pixel++)
        sum += rows[pixel] * (real)image[pixel];
    return (by_class){sum / 255 + rows[PIXELS]};
}

// Turns scores into probabilities, and returns the logarithm of what it divided by.
real softmax(by_class *z)
{
    real top = z->of[0], total = 0;
    for (int c = 1; c < CLASSES; c++)
        top = fmax(top, z->of[c]);
    for (int c = 0; c < CLASSES; c++)
        total += z->of[c] = exp(z->of[c] - top);
    z->all /= total;
    return top + log(total);
}

// Each image's loss, and its derivative by the scores.
kernel void judge(global scores *errors, global real *losses, global const scores *rows,
                  global const uchar *images, global const uchar *labels, uint count)
{
    const size_t i = get_global_id(0);
    if (i >= count)
        return;
    by_class z = score(rows, images + i * PIXELS);
    const real right = z.of[labels[i]];
    losses[i] = softmax(&z) - right;
    z.of[labels[i]] -= 1;
    errors[i] = z.all;
}

// How that derivative changes as the unknowns move along `heading`.
kernel void bend(global scores *errors, global const scores *rows, global const scores *heading,
                 global const uchar *images, uint count)
{
    const size_t i = get_global_id(0);
    if (i >= count)
        return;
    by_class odds = score(rows, images + i * PIXELS);
    const by_class change = score(heading, images + i * PIXELS);
    softmax(&odds);
    real mean = 0;
    for (int c = 0; c < CLASSES; c++)
        mean += odds.of[c] * change.of[c];
    errors[i] = odds.all * (change.all - mean);
}

// Carries a chunk of images' errors back to one row.
kernel void gather(global scores *parts, global const scores *errors, global const uchar *images,
                   uint count)
{
    const size_t row = get_global_id(0), chunk = get_global_id(1);
    if (row > PIXELS)
        return;
    scores sum = 0;
    for (size_t i = chunk * CHUNK; i < min((size_t)count, (chunk + 1) * CHUNK); i++)
        sum += errors[i] * (real)(row < PIXELS ? images[i * PIXELS + row] : 255);
    parts[chunk * (PIXELS + 1) + row] = sum / 255;
}

// Averages the chunks and adds the penalty's part. The rows' squares follow the images' losses.
kernel void total(global real *out, global real *losses, global const scores *parts,
                  global const scores *rows, uint count, real l2)
{
    const size_t row = get_global_id(0);
    if (row > PIXELS)
        return;
    scores sum = 0;
    for (size_t chunk = 0; chunk * CHUNK < count; chunk++)
        sum += parts[chunk * (PIXELS + 1) + row];
    const by_class weights = {row < PIXELS ? rows[row] : 0};
    const by_class slopes = {sum / (real)count + l2 * weights.all};
    real square = 0;
    for (int c = 0; c < CLASSES; c++) {
        out[row * CLASSES + c] = slopes.of[c];
        square += weights.of[c] * weights.of[c];
    }
    losses[count + row] = square;
}
