/* One split of the data on the device, and the order in which to visit it. */
#ifndef TRAIN_SAMPLES_H
#define TRAIN_SAMPLES_H

#include "common/mnist.h"
#include "engine.h"

typedef struct {
    engine *engine;
    size_t count, pixels;
    cl_mem images, labels, order;
    cl_uint *host_order;
} samples;

/* A run of consecutive places in the order. */
typedef struct {
    size_t first, count;
} span;

/* The order starts as the file's. */
bool samples_create(samples *out, engine *on, const mnist_split *split);
void samples_destroy(samples *self);

/* The order depends on nothing but `seed` and `epoch`. */
bool samples_shuffle(samples *self, uint64_t seed, uint64_t epoch);

/* The last batch may be short. */
size_t samples_batch_count(const samples *self, size_t batch_size);
span samples_batch(const samples *self, size_t batch_size, size_t index);
/* One of `parts` spans that cover `whole`, differ in length by at most 1, and may be empty. */
span span_part(span whole, size_t parts, size_t index);

/* Fills a row of `inputs` (floats) and of `targets` (bytes) for each sample. */
bool samples_gather(const samples *self, span batch, cl_mem inputs, cl_mem targets);

#endif
