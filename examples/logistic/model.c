#include "model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "logistic_kernels.h"

enum {
    LANES = 16, /* of the kernels' vector of scores */
    CHUNK = 512
};

size_t model_size(const mnist *data)
{
    return (data->train.pixels + 1) * data->classes;
}

static size_t real_bytes(const regression *model)
{
    return model->fp64 ? sizeof(double) : sizeof(float);
}

static size_t chunks_of(const regression *model)
{
    return (model->count + CHUNK - 1) / CHUNK;
}

bool model_open(regression *out, const mnist *data)
{
    static const char *const names[KERNELS] = {"widen", "judge", "bend", "gather", "total"};
    const mnist_split *train = &data->train;
    if (data->classes > LANES)
        return FAIL("the data has %zu classes, and this example takes %d", data->classes, LANES);
    out->count = (cl_uint)train->count;
    out->rows = train->pixels + 1;
    char defines[128];
    snprintf(defines, sizeof defines, "-DFP64=%d -DPIXELS=%zu -DCLASSES=%zu -DCHUNK=%d -w",
             out->fp64, train->pixels, data->classes, CHUNK);
    TRY(create_kernels(out->kernels, out->device, source_logistic, defines, names, KERNELS));

    const size_t scores = LANES * real_bytes(out),
                 losses = (out->count + out->rows) * real_bytes(out);
    TRY(create_buffer(&out->images, out->device, train->count * train->pixels, train->images));
    TRY(create_buffer(&out->labels, out->device, train->count, train->labels));
    TRY(create_buffer(&out->weights, out->device, out->rows * scores, NULL));
    TRY(create_buffer(&out->heading, out->device, out->rows * scores, NULL));
    TRY(create_buffer(&out->errors, out->device, out->count * scores, NULL));
    TRY(create_buffer(&out->parts, out->device, chunks_of(out) * out->rows * scores, NULL));
    TRY(create_buffer(&out->losses, out->device, losses, NULL));
    out->host_losses = malloc(losses);
    return out->host_losses || FAIL("the host is out of memory");
}

void model_close(regression *model)
{
    const cl_mem buffers[] = {model->images, model->labels, model->weights, model->heading,
                              model->errors, model->parts,  model->losses};
    for (size_t i = 0; i < COUNT(buffers); i++)
        release_buffer(buffers[i]);
    release_kernels(model->kernels, KERNELS);
    free(model->host_losses);
}

static bool widen(const regression *model, cl_mem rows, talweg_view unknowns)
{
    return LAUNCH(model->device, model->kernels[WIDEN], model->rows, 1, ARG(rows),
                  ARG(unknowns.buffer));
}

/* From the images' errors to the unknowns. The penalty's part is l2 times `rows`. */
static bool carry_back(const regression *model, talweg_view out, cl_mem rows)
{
    const float narrow_l2 = (float)model->l2;
    const argument l2 = {real_bytes(model), model->fp64 ? (const void *)&model->l2 : &narrow_l2};
    TRY(LAUNCH(model->device, model->kernels[GATHER], model->rows, chunks_of(model),
               ARG(model->parts), ARG(model->errors), ARG(model->images), ARG(model->count)));
    return LAUNCH(model->device, model->kernels[TOTAL], model->rows, 1, ARG(out.buffer),
                  ARG(model->losses), ARG(model->parts), ARG(rows), ARG(model->count), l2);
}

static bool evaluate(const regression *model, talweg_call *call)
{
    TRY(widen(model, model->weights, call->x));
    TRY(LAUNCH(model->device, model->kernels[JUDGE], model->count, 1, ARG(model->errors),
               ARG(model->losses), ARG(model->weights), ARG(model->images), ARG(model->labels),
               ARG(model->count)));
    TRY(carry_back(model, call->out, model->weights));

    /* Summed in double, the value can still guide the last small steps. */
    const size_t terms = model->count + model->rows;
    TRY_CL(clEnqueueReadBuffer, call->queue, model->losses, CL_TRUE, 0, terms * real_bytes(model),
           model->host_losses, 0, NULL, NULL);
    const double *wide = model->host_losses;
    const float *narrow = model->host_losses;
    call->value = 0;
    for (size_t i = 0; i < terms; i++)
        call->value += (model->fp64 ? wide[i] : narrow[i]) *
                       (i < model->count ? 1.0 / model->count : model->l2 / 2);
    return true;
}

static bool multiply(const regression *model, const talweg_call *call)
{
    TRY(widen(model, model->weights, call->x) && widen(model, model->heading, call->vector));
    TRY(LAUNCH(model->device, model->kernels[BEND], model->count, 1, ARG(model->errors),
               ARG(model->weights), ARG(model->heading), ARG(model->images), ARG(model->count)));
    return carry_back(model, call->out, model->heading);
}

talweg_reply model_objective(talweg_call *call, void *user)
{
    return evaluate(user, call) ? TALWEG_CONTINUE : TALWEG_FAIL;
}

talweg_reply model_product(talweg_call *call, void *user)
{
    return multiply(user, call) ? TALWEG_CONTINUE : TALWEG_FAIL;
}

static size_t predict(const mnist *data, const double *x, const uint8_t *image)
{
    const size_t pixels = data->test.pixels;
    size_t best = 0;
    double top = -INFINITY;
    for (size_t c = 0; c < data->classes; c++) {
        double score = 255 * x[pixels * data->classes + c];
        for (size_t pixel = 0; pixel < pixels; pixel++)
            score += x[pixel * data->classes + c] * image[pixel];
        best = score > top ? c : best;
        top = score > top ? score : top;
    }
    return best;
}

double model_accuracy(const mnist *data, const double *x)
{
    const mnist_split *test = &data->test;
    size_t right = 0;
    for (size_t i = 0; i < test->count; i++)
        right += predict(data, x, test->images + i * test->pixels) == test->labels[i];
    return (double)right / (double)test->count;
}
