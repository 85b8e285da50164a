#include "model.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "random.h"

/* Building */

static bool add_layer(layer *out, talweg_optimizer *opt, const model_plan *plan, size_t index)
{
    out->inputs = plan->widths[index];
    out->outputs = plan->widths[index + 1];
    const size_t widest = out->inputs > out->outputs ? out->inputs : out->outputs;
    if (out->inputs * out->outputs > INT_MAX || plan->rows * widest > INT_MAX)
        return FAIL("layer %zu needs a matrix of 2^31 elements or more, which CLBlast cannot "
                    "index; lower --hidden or --batch",
                    index + 1);
    const size_t shape[] = {out->outputs, out->inputs};
    char name[32];
    snprintf(name, sizeof name, "fc%zu.weight", index + 1);
    TRY(parameter_add(&out->weight, opt, name, 2, shape, NULL));
    snprintf(name, sizeof name, "fc%zu.bias", index + 1);
    return parameter_add(&out->bias, opt, name, 1, shape, plan->bias_group);
}

static void count_gradient(gradient_bytes *total, const parameter *part)
{
    const size_t bytes = parameter_gradient_bytes(part);
    total->apart += bytes;
    total->shared = bytes > total->shared ? bytes : total->shared;
}

gradient_bytes model_gradient_bytes(const model *self)
{
    gradient_bytes total = {0};
    for (const layer *at = self->layers; at < self->layers + self->layer_count; at++) {
        count_gradient(&total, &at->weight);
        count_gradient(&total, &at->bias);
    }
    return total;
}

static bool share_gradients(model *self)
{
    TRY(create_buffer(&self->shared_gradient, self->engine->device,
                      model_gradient_bytes(self).shared, NULL));
    for (layer *at = self->layers; at < self->layers + self->layer_count; at++)
        TRY(parameter_share_gradient(&at->weight, self->shared_gradient) &&
            parameter_share_gradient(&at->bias, self->shared_gradient));
    return true;
}

/* Uniform within 1 / sqrt(inputs) of 0, like torch.nn.Linear. */
static bool draw(const parameter *target, size_t inputs, random_stream *stream)
{
    float *values = calloc(target->count, sizeof *values);
    TRY(values || FAIL("the host is out of memory"));
    for (size_t i = 0; i < target->count; i++)
        values[i] = random_signed(stream) / sqrtf((float)inputs);
    const bool ok = talweg_ok(talweg_write(target->tensor, "param", values, target->count));
    free(values);
    return ok;
}

static bool fill_layer(model *self, uint64_t seed, size_t index)
{
    layer *at = &self->layers[index];
    random_stream stream = random_start(seed, FOR_WEIGHTS, index);
    const size_t bytes = self->rows * at->outputs * sizeof(float);
    return parameter_attach(&at->weight, self->engine) &&
           parameter_attach(&at->bias, self->engine) && draw(&at->weight, at->inputs, &stream) &&
           draw(&at->bias, at->inputs, &stream) &&
           create_buffer(&at->output, self->engine->device, bytes, NULL) &&
           create_buffer(&at->delta, self->engine->device, bytes, NULL);
}

static bool clear_tally(model *self)
{
    return fill_buffer(self->engine->device, self->tally, 0, self->rows * sizeof(cl_float2));
}

bool model_create(model *out, engine *on, talweg_optimizer *opt, const model_plan *plan)
{
    *out = (model){on, plan->layer_count, plan->rows};
    for (size_t i = 0; i < out->layer_count; i++)
        TRY(add_layer(&out->layers[i], opt, plan, i));
    if (plan->shares_gradients)
        TRY(share_gradients(out));
    TRY_TALWEG(talweg_allocate(opt));
    TRY_TALWEG(talweg_get_loss_scale_view(&out->loss_scale, opt));
    for (size_t i = 0; i < out->layer_count; i++)
        TRY(fill_layer(out, plan->seed, i));
    const size_t input_bytes = out->rows * plan->widths[0] * sizeof(float);
    return create_buffer(&out->inputs, on->device, input_bytes, NULL) &&
           create_buffer(&out->targets, on->device, out->rows, NULL) &&
           create_buffer(&out->tally, on->device, out->rows * sizeof(cl_float2), NULL) &&
           clear_tally(out);
}

void model_destroy(model *self)
{
    for (layer *at = self->layers; at < self->layers + self->layer_count; at++) {
        parameter_destroy(&at->weight);
        parameter_destroy(&at->bias);
        release_buffer(at->output);
        release_buffer(at->delta);
    }
    release_buffer(self->shared_gradient);
    release_buffer(self->inputs);
    release_buffer(self->targets);
    release_buffer(self->tally);
}

/* The two passes */

static matrix input_of(const model *self, size_t index, size_t rows)
{
    cl_mem buffer = index ? self->layers[index - 1].output : self->inputs;
    return (matrix){{buffer}, rows, self->layers[index].inputs};
}

static matrix weight_of(const layer *at)
{
    return (matrix){at->weight.value, at->outputs, at->inputs};
}

static bool forward_layer(model *self, size_t index, size_t rows)
{
    const layer *at = &self->layers[index];
    TRY(multiply(self->engine, (talweg_view){at->output}, input_of(self, index, rows),
                 transpose(weight_of(at)), false));
    const cl_uint offset = at->bias.value.offset, width = at->outputs;
    const cl_float floor = index + 1 < self->layer_count ? 0 : -INFINITY;
    return RUN(self->engine, ACTIVATE, width, rows, ARG(at->output), ARG(at->bias.value.buffer),
               ARG(offset), ARG(width), ARG(floor));
}

static bool forward(model *self, const samples *data, span batch, pass how)
{
    TRY(samples_gather(data, batch, self->inputs, self->targets));
    for (size_t i = 0; i < self->layer_count; i++)
        TRY(forward_layer(self, i, batch.count));
    const layer *last = &self->layers[self->layer_count - 1];
    const cl_uint offset = self->loss_scale.offset, rows = batch.count, classes = last->outputs;
    const cl_uint counted = how.counted;
    return RUN(self->engine, CROSS_ENTROPY, rows, 1, ARG(last->delta), ARG(self->tally),
               ARG(last->output), ARG(self->targets), ARG(self->loss_scale.buffer), ARG(offset),
               ARG(rows), ARG(classes), ARG(how.weight), ARG(counted));
}

static bool pass_delta_down(model *self, const layer *at, matrix delta)
{
    const layer *below = at - 1;
    const cl_uint inputs = at->inputs;
    TRY(multiply(self->engine, (talweg_view){below->delta}, delta, weight_of(at), false));
    return RUN(self->engine, RELU_BACKWARD, inputs, delta.rows, ARG(below->delta),
               ARG(below->output), ARG(inputs));
}

static bool step(model *self, parameter *part)
{
    return parameter_deliver(part, self->engine) && talweg_ok(talweg_step_tensor(part->tensor));
}

/* The delta goes down first, since it needs the weights as they were before their step. */
static bool backward_layer(model *self, size_t index, cl_uint rows, pass how)
{
    layer *at = &self->layers[index];
    const matrix input = input_of(self, index, rows), delta = {{at->delta}, rows, at->outputs};
    if (index > 0)
        TRY(pass_delta_down(self, at, delta));

    TRY(multiply(self->engine, at->weight.gradient, transpose(delta), input, how.accumulate));
    if (how.steps)
        TRY(step(self, &at->weight));

    const cl_uint offset = at->bias.gradient.offset, outputs = at->outputs;
    const cl_uint accumulate = how.accumulate;
    TRY(RUN(self->engine, SUM_ROWS, outputs, 1, ARG(at->bias.gradient.buffer), ARG(offset),
            ARG(at->delta), ARG(rows), ARG(outputs), ARG(accumulate)));
    return !how.steps || step(self, &at->bias);
}

bool model_fetch(model *self)
{
    for (layer *at = self->layers; at < self->layers + self->layer_count; at++)
        TRY(parameter_fetch(&at->weight, self->engine) && parameter_fetch(&at->bias, self->engine));
    return true;
}

bool model_learn(model *self, const samples *data, span batch, pass how)
{
    TRY(forward(self, data, batch, how));
    for (size_t i = self->layer_count; i-- > 0;)
        TRY(backward_layer(self, i, batch.count, how));
    return true;
}

bool model_deliver(model *self)
{
    for (layer *at = self->layers; at < self->layers + self->layer_count; at++)
        TRY(parameter_deliver(&at->weight, self->engine) &&
            parameter_deliver(&at->bias, self->engine));
    return true;
}

bool model_judge(model *self, const samples *data, span batch)
{
    return forward(self, data, batch, (pass){.counted = true});
}

bool model_collect(model *self, score *total)
{
    cl_command_queue queue = talweg_device_queue(self->engine->device);
    cl_int code;
    cl_float2 *tally = clEnqueueMapBuffer(queue, self->tally, CL_TRUE, CL_MAP_READ, 0,
                                          self->rows * sizeof *tally, 0, NULL, NULL, &code);
    TRY(cl_ok(code, "clEnqueueMapBuffer"));
    for (size_t row = 0; row < self->rows; row++) {
        total->loss += tally[row].s[0];
        total->correct += tally[row].s[1];
    }
    TRY_CL(clEnqueueUnmapMemObject, queue, self->tally, tally, 0, NULL, NULL);
    return clear_tally(self);
}
