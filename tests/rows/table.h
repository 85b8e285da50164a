#ifndef TESTS_ROWS_TABLE_H
#define TESTS_ROWS_TABLE_H

#include "support/fixture.h"

#define ROWS(...) ((const int32_t[]){__VA_ARGS__})

static inline talweg_tensor *add_table(talweg_optimizer *opt, const char *name, size_t rows,
                                       size_t length, const char *group)
{
    talweg_tensor *tensor;
    OK(talweg_add_tensor(&tensor, opt, name, 2, (const size_t[]){rows, length}, group));
    return tensor;
}

static inline single new_table(const char *spec, size_t rows, size_t length)
{
    single model = {new_optimizer(spec)};
    model.w = add_table(model.opt, "w", rows, length, NULL);
    OK(talweg_allocate(model.opt));
    return model;
}

static inline void give_rows(talweg_tensor *tensor, const int32_t *rows, const float *values,
                             size_t count)
{
    cl_mem indices = new_buffer(rows, count * sizeof *rows);
    cl_mem gradients = new_buffer(values, count * talweg_tensor_shape(tensor)[1] * sizeof *values);
    OK(talweg_set_rows(tensor, (talweg_view){indices}, (talweg_view){gradients}, count));
    clReleaseMemObject(indices);
    clReleaseMemObject(gradients);
}

#endif
