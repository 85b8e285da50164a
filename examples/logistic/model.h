/* The objective: the mean cross-entropy of a linear classifier, plus l2 / 2 times the sum of its
 * squared weights. The biases go free. */
#ifndef EXAMPLES_LOGISTIC_MODEL_H
#define EXAMPLES_LOGISTIC_MODEL_H

#include <talweg/solve.h>

#include "common/compute.h"
#include "common/mnist.h"

enum {
    WIDEN,
    JUDGE,
    BEND,
    GATHER,
    TOTAL,
    KERNELS
};

typedef struct {
    talweg_device *device;
    bool fp64;
    double l2;

    cl_uint count; /* images */
    size_t rows;   /* of unknowns */
    cl_kernel kernels[KERNELS];
    cl_mem images, labels, weights, heading, errors, parts, losses;
    void *host_losses;
} regression;

size_t model_size(const mnist *data);
/* `out` has its first three fields set. Close it whether this fails or not. */
bool model_open(regression *out, const mnist *data);
void model_close(regression *model);

/* The solver's callbacks, whose `user` is the model. */
talweg_reply model_objective(talweg_call *call, void *user);
talweg_reply model_product(talweg_call *call, void *user);

/* The share of the test images that these unknowns class rightly. */
double model_accuracy(const mnist *data, const double *x);

#endif
