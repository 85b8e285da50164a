/* Short ways to set up an optimizer and look at its values. Each fails the test if it cannot. */
#ifndef TESTS_FIXTURE_H
#define TESTS_FIXTURE_H

#include "support/harness.h"

/* A literal array: FLOATS(1, 2, 3). */
#define FLOATS(...) ((const float[]){__VA_ARGS__})

/* The built-in rule of this name. */
const talweg_rule *rule_named(const char *name);

/* An optimizer on test_device(), which the test destroys. */
talweg_optimizer *new_optimizer(const char *spec);
/* Adds a tensor of rank 1, without allocating it. */
talweg_tensor *add_vector(talweg_optimizer *opt, const char *name, size_t count, const char *group);

/* An allocated optimizer with one tensor, named "w". */
typedef struct {
    talweg_optimizer *opt;
    talweg_tensor *w;
} single;

/* A NULL `start` leaves the parameters at 0. */
single new_single(const char *spec, const float *start, size_t count);
/* Writes the gradient and enqueues a step. */
void step_with(single model, const float *grad);

size_t role_size(const talweg_tensor *tensor, const char *role);
void write_role(talweg_tensor *tensor, const char *role, const float *values);
void fill_role(talweg_tensor *tensor, const char *role, float value);
/* All the role's values, which the test frees. */
float *read_role(talweg_tensor *tensor, const char *role);
float read_first(talweg_tensor *tensor, const char *role);
uint64_t steps_of(talweg_tensor *tensor);
talweg_stats stats_of(talweg_optimizer *opt);
uint64_t memory_of(talweg_optimizer *opt, const char *role);

/* Near is |actual - expected| <= tolerance, which a NaN never is. */
#define ASSERT_NEAR(actual, expected, count, tolerance)                                            \
    assert_near(actual, expected, count, tolerance, (place){__FILE__, __LINE__})
#define ASSERT_SAME_BITS(actual, expected, count)                                                  \
    assert_same_bits(actual, expected, count, (place){__FILE__, __LINE__})
/* Every value of the role is near its own expected one, or near the same one. */
#define ASSERT_ROLE(tensor, role, expected, tolerance)                                             \
    assert_role(tensor, role, expected, tolerance, (place){__FILE__, __LINE__})
#define ASSERT_ROLE_IS(tensor, role, value, tolerance)                                             \
    assert_role_is(tensor, role, value, tolerance, (place){__FILE__, __LINE__})

typedef struct {
    const char *file;
    int line;
} place;

void assert_near(const float *actual, const float *expected, size_t count, double tolerance,
                 place at);
void assert_same_bits(const float *actual, const float *expected, size_t count, place at);
void assert_role(talweg_tensor *tensor, const char *role, const float *expected, double tolerance,
                 place at);
void assert_role_is(talweg_tensor *tensor, const char *role, double value, double tolerance,
                    place at);

/* Uniform in [-1, 1). `seed` starts as any number, and advances. */
float random_float(uint64_t *seed);
/* The test frees the result. */
float *random_floats(uint64_t *seed, size_t count);

/* A buffer of the caller's in test_device()'s context, which the test releases. */
cl_mem new_buffer(const void *data, size_t bytes);
void read_buffer(void *data, cl_mem buffer, size_t bytes);
/* Enqueues filling `count` floats of a view. */
void fill_view(talweg_view view, float value, size_t count);

#endif
