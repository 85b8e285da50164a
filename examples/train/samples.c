#include "samples.h"

#include <stdlib.h>

#include "random.h"

static void reset_order(samples *self)
{
    for (cl_uint i = 0; i < self->count; i++)
        self->host_order[i] = i;
}

bool samples_create(samples *out, engine *on, const mnist_split *split)
{
    *out = (samples){on, split->count, split->pixels};
    out->host_order = calloc(out->count, sizeof(cl_uint));
    TRY(out->host_order || FAIL("the host is out of memory"));
    reset_order(out);
    return create_buffer(&out->images, on->device, out->count * out->pixels, split->images) &&
           create_buffer(&out->labels, on->device, out->count, split->labels) &&
           create_buffer(&out->order, on->device, out->count * sizeof(cl_uint), out->host_order);
}

void samples_destroy(samples *self)
{
    release_buffer(self->images);
    release_buffer(self->labels);
    release_buffer(self->order);
    free(self->host_order);
}

bool samples_shuffle(samples *self, uint64_t seed, uint64_t epoch)
{
    random_stream stream = random_start(seed, FOR_SHUFFLE, epoch);
    cl_uint *order = self->host_order;
    reset_order(self);
    for (size_t i = 1; i < self->count; i++) {
        const size_t j = random_bits(&stream) % (i + 1);
        const cl_uint moved = order[j];
        order[j] = order[i];
        order[i] = moved;
    }
    TRY_CL(clEnqueueWriteBuffer, talweg_device_queue(self->engine->device), self->order, CL_TRUE, 0,
           self->count * sizeof *order, order, 0, NULL, NULL);
    return true;
}

size_t samples_batch_count(const samples *self, size_t batch_size)
{
    return (self->count + batch_size - 1) / batch_size;
}

span samples_batch(const samples *self, size_t batch_size, size_t index)
{
    const size_t first = index * batch_size, left = self->count - first;
    return (span){first, left < batch_size ? left : batch_size};
}

span span_part(span whole, size_t parts, size_t index)
{
    const size_t shortest = whole.count / parts, longer = whole.count % parts;
    return (span){whole.first + index * shortest + (index < longer ? index : longer),
                  shortest + (index < longer)};
}

bool samples_gather(const samples *self, span batch, cl_mem inputs, cl_mem targets)
{
    const cl_uint first = batch.first, pixels = self->pixels;
    return RUN(self->engine, GATHER, (pixels + 15) / 16, batch.count, ARG(inputs), ARG(targets),
               ARG(self->images), ARG(self->labels), ARG(self->order), ARG(first), ARG(pixels));
}
