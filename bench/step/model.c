#include "step/model.h"

enum {
    LARGEST_PIECE = 1 << 26,
    MOST_NETWORK_TENSORS = 161
};

static const size_t gpt_2_width = 768;

#define ADD(model, ...)                                                                            \
    add(model, (const size_t[]){__VA_ARGS__}, COUNT(((const size_t[]){__VA_ARGS__})))

static void add(bench_model *model, const size_t *shape, size_t rank)
{
    model_tensor tensor = {.rank = rank, .first = model->elements, .count = 1};
    for (size_t i = 0; i < rank; i++)
        tensor.count *= tensor.shape[i] = shape[i];
    model->tensors[model->count++] = tensor;
    model->elements += tensor.count;
    if (tensor.count > model->largest)
        model->largest = tensor.count;
}

static void add_norm(bench_model *model, size_t width)
{
    ADD(model, width);
    ADD(model, width);
}

static void add_linear(bench_model *model, size_t inputs, size_t outputs)
{
    ADD(model, outputs, inputs);
    ADD(model, outputs);
}

static void add_convolution(bench_model *model, size_t inputs, size_t outputs, size_t side)
{
    ADD(model, outputs, inputs, side, side);
    add_norm(model, outputs);
}

/* 161 tensors, 25,557,032 parameters. */
static void add_resnet_50(bench_model *model)
{
    static const size_t blocks[] = {3, 4, 6, 3};
    size_t channels = 64;
    add_convolution(model, 3, channels, 7);
    for (size_t stage = 0, width = 64; stage < COUNT(blocks); stage++, width *= 2)
        for (size_t block = 0; block < blocks[stage]; block++) {
            add_convolution(model, channels, width, 1);
            add_convolution(model, width, width, 3);
            add_convolution(model, width, 4 * width, 1);
            if (block == 0)
                add_convolution(model, channels, 4 * width, 1);
            channels = 4 * width;
        }
    add_linear(model, channels, 1000);
}

/* With 12 layers, 148 tensors and 124,439,808 parameters. */
static void add_gpt_2(bench_model *model, size_t layers)
{
    const size_t width = gpt_2_width;
    ADD(model, 50257, width);
    ADD(model, 1024, width);
    for (size_t layer = 0; layer < layers; layer++) {
        add_norm(model, width);
        add_linear(model, width, 3 * width);
        add_linear(model, width, width);
        add_norm(model, width);
        add_linear(model, width, 4 * width);
        add_linear(model, 4 * width, width);
    }
    add_norm(model, width);
}

bench_model model_create(model_recipe recipe)
{
    if (recipe.kind == MATRICES) {
        recipe.side = (size_t)fmin((double)recipe.side, sqrt((double)recipe.elements));
        recipe.tensors = recipe.elements / (recipe.side * recipe.side);
    }
    const size_t room = MOST_NETWORK_TENSORS + recipe.tensors + recipe.elements / LARGEST_PIECE;
    bench_model model = {allocate(room, sizeof(model_tensor))}, *out = &model;
    switch (recipe.kind) {
    case FLAT:
        for (size_t left = recipe.elements; left > 0; left = recipe.elements - out->elements)
            ADD(out, left < LARGEST_PIECE ? left : LARGEST_PIECE);
        break;
    case EQUAL_TENSORS:
    case MATRICES:
        while (out->count < recipe.tensors)
            recipe.side ? ADD(out, recipe.side, recipe.side) : ADD(out, recipe.elements);
        break;
    case TABLE:
        ADD(out, recipe.elements / recipe.side, recipe.side);
        break;
    case RAGGED:
        ADD(out, 129, 259);
        ADD(out, 67, 33);
        ADD(out, 3, 5);
        break;
    case GPT_2_BLOCK:
        ADD(out, gpt_2_width, gpt_2_width);
        ADD(out, 3 * gpt_2_width, gpt_2_width);
        ADD(out, 4 * gpt_2_width, gpt_2_width);
        ADD(out, gpt_2_width, 4 * gpt_2_width);
        break;
    case RESNET_50:
        add_resnet_50(out);
        break;
    case DISTILGPT_2:
        add_gpt_2(out, 6);
        break;
    case GPT_2:
        add_gpt_2(out, 12);
        break;
    }
    return model;
}

/* A random sign, and eight significant bits spread over four octaves below `largest`. */
static float draw(unsigned short state[3], float largest)
{
    const long bits = nrand48(state) >> 16;
    const float size = largest * (float)(128 + bits % 128) / (float)(256 << (bits >> 7) % 4);
    return bits >> 9 & 1 ? size : -size;
}

const model_numbers *random_numbers(void)
{
    static model_numbers numbers;
    if (numbers.weights[0] == 0) {
        unsigned short state[3] = {1, 2, 3};
        for (size_t i = 0; i < PERIOD; i++) {
            numbers.weights[i] = draw(state, 0x1p-4F);
            numbers.gradients[i] = draw(state, 1);
        }
    }
    return &numbers;
}

void repeat_numbers(float *out, const float *period, const model_tensor *tensor)
{
    for (size_t done = 0, start = tensor->first % PERIOD; done < tensor->count; start = 0) {
        const size_t left = tensor->count - done;
        const size_t count = left < PERIOD - start ? left : PERIOD - start;
        memcpy(out + done, period + start, count * sizeof *out);
        done += count;
    }
}
