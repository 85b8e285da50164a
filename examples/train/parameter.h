/* A tensor as the matrix products need it: in fp32. Where the optimizer stores fp32, the model
 * works in the optimizer's own buffers; where it stores 16 bits, in a copy. */
#ifndef TRAIN_PARAMETER_H
#define TRAIN_PARAMETER_H

#include "engine.h"

/* In the order of the choices of param_dtype and grad_dtype. */
typedef enum {
    F32,
    BF16,
    F16
} dtype;

typedef struct {
    talweg_tensor *tensor;
    size_t count;
    dtype param_dtype, grad_dtype;
    cl_mem value_copy, gradient_copy;
    talweg_view value;    /* for the model to read, after parameter_fetch */
    talweg_view gradient; /* for the model to write, before parameter_deliver */
} parameter;

/* Adds a tensor of `rank` sizes to `opt`. */
bool parameter_add(parameter *out, talweg_optimizer *opt, const char *name, size_t rank,
                   const size_t *shape, const char *group);
/* Call it once self->tensor is allocated. */
bool parameter_attach(parameter *self, engine *on);
void parameter_destroy(parameter *self);

/* Of the fp32 gradient that the model writes, and of its 16-bit form if it has one. */
size_t parameter_gradient_bytes(const parameter *self);
/* Keeps both in `buffer`, which other parameters may use in turn. Call it before allocating. */
bool parameter_share_gradient(parameter *self, cl_mem buffer);

/* Makes self->value the role "param". */
bool parameter_fetch(parameter *self, engine *on);
/* Makes the role "grad" self->gradient. */
bool parameter_deliver(parameter *self, engine *on);

#endif
