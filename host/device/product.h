/* Batches of fp32 matrix products, of any shape, on a kernel of our own. */
#ifndef TW_DEVICE_PRODUCT_H
#define TW_DEVICE_PRODUCT_H

#include "device/kernel.h"
#include "product/product.h"

/* Matrices of one shape, none of them empty. */
typedef struct {
    cl_mem buffer;
    uint32_t tensors;
    MatrixBatch batch;
    MatrixLayout layout;
} tw_matrices;

static inline size_t tw_matrix_count(tw_matrices m)
{
    return (size_t)m.tensors * m.batch.sheets * m.batch.parts;
}

tw_matrices tw_transposed(tw_matrices m);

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

/* Makes a kernel of a file that includes product/either.cl, with the work-group that that needs. */
talweg_status tw_compile_with_products(tw_kernel *out, talweg_device *device, tw_profile profile,
                                       const char *file, const char *name);

talweg_status tw_multiplier_create(tw_multiplier *out, talweg_device *device, tw_profile profile);
/* Takes a zeroed multiplier too. */
void tw_multiplier_release(tw_multiplier *multiplier);

/* Enqueues one launch. `out` overlaps no operand, and is not transposed. */
talweg_status tw_multiply_matrices(const tw_multiplier *multiplier, tw_matrices out,
                                   tw_product product);

#endif
