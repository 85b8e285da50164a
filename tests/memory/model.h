#ifndef TESTS_UNUSED_MODEL_H
#define TESTS_UNUSED_MODEL_H

#include <stdlib.h>

#include "checkpoint/runs.h"
#include "rows/table.h"

enum {
    SIDE = 8,
    ELEMENTS = SIDE * SIDE,
    FLOAT_ROLE = ELEMENTS * sizeof(float)
};

static inline void assert_same_role(talweg_optimizer *actual, talweg_optimizer *expected,
                                    const char *name, const char *role)
{
    float *values = read_role(tensor_named(expected, name), role);
    ASSERT_ROLE(tensor_named(actual, name), role, values, 0);
    free(values);
}

#endif
