/* The device, with what the model runs on it: the kernels of train.cl and matrix products. */
#ifndef TRAIN_ENGINE_H
#define TRAIN_ENGINE_H

#include "common/compute.h"

typedef enum {
    GATHER,
    ACTIVATE,
    CROSS_ENTROPY,
    RELU_BACKWARD,
    SUM_ROWS,
    WIDEN_BF16,
    WIDEN_F16,
    NARROW_BF16,
    NARROW_F16,
    KERNEL_COUNT
} kernel_name;

typedef struct {
    talweg_device *device;
    cl_kernel kernels[KERNEL_COUNT];
    cl_mem scratch; /* CLBlast would otherwise allocate for every product */
    size_t scratch_bytes;
} engine;

/* Dense and row-major. */
typedef struct {
    talweg_view view;
    size_t rows, columns;
    bool transposed; /* stored as columns by rows */
} matrix;

#define RUN(engine, name, columns, rows, ...)                                                      \
    LAUNCH((engine)->device, (engine)->kernels[name], columns, rows, __VA_ARGS__)

/* Every _open and _create in this program starts from a zeroed struct, and its _close or _destroy
 * takes that struct however far it got. */
bool engine_open(engine *out, const char *selector);
void engine_close(engine *self);

static inline matrix transpose(matrix m)
{
    return (matrix){m.view, m.columns, m.rows, !m.transposed};
}

/* out = a b, or with `accumulate`, out += a b. */
bool multiply(engine *self, talweg_view out, matrix a, matrix b, bool accumulate);

#endif
