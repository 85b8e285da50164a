/* A multilayer perceptron with ReLU and a softmax cross-entropy loss, all on the device. */
#ifndef TRAIN_MODEL_H
#define TRAIN_MODEL_H

#include "parameter.h"
#include "samples.h"

enum {
    MAX_LAYERS = 16
};

typedef struct {
    size_t layer_count;
    size_t widths[MAX_LAYERS + 1]; /* the pixels, each hidden layer, the classes */
    size_t rows;                   /* the most samples in one pass */
    const char *bias_group;
    uint64_t seed;
    bool shares_gradients; /* one buffer holds each in turn, for passes that step */
} model_plan;

typedef struct {
    size_t inputs, outputs;
    parameter weight, bias; /* outputs by inputs, and outputs, as in PyTorch */
    cl_mem output;
    cl_mem delta; /* the loss's gradient with respect to the output, before ReLU */
} layer;

typedef struct {
    engine *engine;
    size_t layer_count, rows;
    layer layers[MAX_LAYERS];
    talweg_view loss_scale;
    cl_mem shared_gradient; /* or NULL */
    cl_mem inputs, targets;
    cl_mem tally; /* for each row of a batch, the sums of loss and of right guesses */
} model;

typedef struct {
    float weight;    /* of each sample's loss */
    bool accumulate; /* add to the gradients of the pass before */
    bool counted;    /* add to the score */
    bool steps;      /* give each tensor to the step that is under way */
} pass;

/* Sums over samples. */
typedef struct {
    double loss, correct;
} score;

/* What the gradients take with a buffer each, and in one that they share. */
typedef struct {
    size_t apart, shared;
} gradient_bytes;

/* Adds the tensors to `opt`, allocates them, and draws the first weights. */
bool model_create(model *out, engine *on, talweg_optimizer *opt, const model_plan *plan);
void model_destroy(model *self);

gradient_bytes model_gradient_bytes(const model *self);

/* A gradient is model_fetch, any number of model_learn, then model_deliver. A pass that steps
 * delivers for itself. */
bool model_fetch(model *self);
bool model_learn(model *self, const samples *data, span batch, pass how);
bool model_deliver(model *self);

/* Only adds to the score. */
bool model_judge(model *self, const samples *data, span batch);
/* Waits for the device, adds the score since the last call to `total`, and starts a new one. */
bool model_collect(model *self, score *total);

#endif
