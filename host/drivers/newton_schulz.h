/* Bringing the singular values of matrices near 1, with products alone. */
#ifndef TW_DRIVERS_NEWTON_SCHULZ_H
#define TW_DRIVERS_NEWTON_SCHULZ_H

#include "device/buffer.h"
#include "device/product.h"

enum {
    TW_SQUARE_BUFFERS = 4
};

/* An iteration takes each singular value x to a x + b x^3 + c x^5. */
typedef struct {
    float a, b, c;
} tw_quintic;

typedef struct {
    const tw_multiplier *multiplier;
    const tw_buffer *squares; /* each has room for a square of every matrix's shorter side */
    size_t steps;
    bool polar_express; /* in place of `quintic` */
    tw_quintic quintic;
} tw_newton_schulz;

/* Rounds go back and forth between two places, and this one must hold the matrices at the start. */
size_t tw_starting_place(const tw_newton_schulz *method, MatrixBatch batch);
/* Takes matrices whose norms are at most 1, and leaves the results in places[0]. */
talweg_status tw_orthogonalise(const tw_newton_schulz *method, const tw_matrices places[2]);

#endif
