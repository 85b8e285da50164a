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

/* Call it once self->tensor is allocated. */
bool parameter_attach(parameter *self, engine *on, talweg_optimizer *opt);
void parameter_destroy(parameter *self);

/* Makes self->value the role "param". */
bool parameter_fetch(parameter *self, engine *on);
/* Makes the role "grad" self->gradient. */
bool parameter_deliver(parameter *self, engine *on);

#endif
