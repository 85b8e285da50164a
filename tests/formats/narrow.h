/* The 16-bit formats from their definitions, and their bits as a caller's kernel sees them. */
#ifndef TESTS_FORMATS_NARROW_H
#define TESTS_FORMATS_NARROW_H

#include "support/fixture.h"

enum {
    PATTERNS = 1 << 16,
    SIGN = 1 << 15
};

typedef struct {
    const char *name;
    int fraction_bits, bias;
    uint16_t infinity;
} format;

enum {
    BF16,
    F16,
    FORMATS
};

extern const format formats[FORMATS];

float value_of(format f, unsigned pattern);

/* Parameters and gradients in `f`, under sgd with lr=1 unless `options` say otherwise. */
talweg_optimizer *new_narrow_optimizer(format f, const char *options);
single new_narrow(format f, const char *options, size_t count);

/* Through the role's view. */
void write_patterns(talweg_tensor *tensor, const char *role, const uint16_t *patterns);
void read_patterns(uint16_t *patterns, talweg_tensor *tensor, const char *role);

#endif
