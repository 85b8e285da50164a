/* Batches of fp32 matrix products, of any shape, on a kernel of our own. */
#ifndef TW_DEVICE_PRODUCT_H
#define TW_DEVICE_PRODUCT_H

#include "device/kernel.h"

/* Row-major matrices of one shape, `stride` floats apart. None is empty. */
typedef struct {
    talweg_view first;
    size_t stride;
    size_t rows, columns;
    bool transposed; /* they stand for their transposes */
} tw_matrices;

/* alpha a b + beta c + gamma I */
typedef struct {
    tw_matrices a, b, c; /* c is not transposed, and may be left out if beta is 0 */
    float alpha, beta, gamma;
    bool symmetric; /* the result is known to be, which halves the work */
} tw_product;

typedef struct {
    talweg_device *device;
    tw_kernel kernel;
    size_t tile_rows, tile_columns;
} tw_multiplier;

talweg_status tw_multiplier_create(tw_multiplier *out, talweg_device *device, tw_profile profile);
/* Takes a zeroed multiplier too. */
void tw_multiplier_release(tw_multiplier *multiplier);

/* Enqueues `count` products as one launch. `out` overlaps no operand, and is not transposed. */
talweg_status tw_multiply_matrices(const tw_multiplier *multiplier, size_t count, tw_matrices out,
                                   tw_product product);

#endif
