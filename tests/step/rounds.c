/* Sums that a GPU spreads over several launches. Small work-groups reach them with small tensors.
 */
#include <math.h>
#include <stdlib.h>

#include "rows/table.h"

static const char *const tunings[] = {"gpu group_size=4 vectors=1", "gpu", "cpu"};

static single new_stack(const char *spec, const size_t shape[3])
{
    single model = {new_optimizer(spec)};
    OK(talweg_add_tensor(NULL, model.opt, "neighbour", 2, (const size_t[]){3, 5}, NULL));
    OK(talweg_add_tensor(&model.w, model.opt, "w", 3, shape, NULL));
    OK(talweg_allocate(model.opt));
    return model;
}

static double norm_of(const float *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)values[i] * values[i];
    return sqrt(sum);
}

/* In tiles of 16: one round of work-groups, two, and three. */
static const size_t counts[] = {8000, 8300, 4200000};

START_TEST(the_global_norm_is_right_at_every_scale)
{
    OK(talweg_device_tune(test_device(), tunings[0]));
    const size_t count = counts[_i];
    const single model = new_single("sgd clip_norm=1", NULL, count);
    uint64_t seed = 1;
    float *grad = random_floats(&seed, count);
    for (const float *scale = FLOATS(1e25F, 1e-25F, 1e-25F, 0); *scale; scale++) {
        for (size_t i = 0; i < count; i++)
            grad[i] *= *scale;
        step_with(model, grad);
        ck_assert_double_eq_tol(stats_of(model.opt).grad_norm / norm_of(grad, count), 1, 3e-7);
    }
    grad[count - 1] = NAN;
    step_with(model, grad);
    ck_assert_uint_eq(stats_of(model.opt).skipped, 1);
    free(grad);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_trust_ratio_comes_from_the_whole_tensor)
{
    OK(talweg_device_tune(test_device(), tunings[0]));
    const size_t count = counts[_i];
    const single model =
        new_stack("lars lr=1 momentum=0 trust_coefficient=1", (size_t[]){1, 1, count});
    uint64_t seed = 1;
    float *weights = random_floats(&seed, count), *grad = random_floats(&seed, count);
    weights[count - 1] = 500;
    write_role(model.w, "param", weights);
    step_with(model, grad);
    const double ratio = norm_of(weights, count) / norm_of(grad, count);
    for (size_t i = 0; i < count; i++)
        weights[i] = (float)(weights[i] - ratio * grad[i]);
    float *actual = read_role(model.w, "param");
    ASSERT_NEAR(actual, weights, count - 1, 1e-6 * ratio);
    free(actual);
    free(weights);
    free(grad);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

/* Rows with one strip, several, and too many to sum at once. Columns likewise, with bands. */
static const size_t shapes[][3] = {{3, 70, 45}, {2, 4100, 3},   {2, 2, 16500},
                                   {300, 3, 3}, {1, 263000, 2}, {1, 2, 1050001}};

START_TEST(adafactor_finds_the_mean_squares_of_any_shape)
{
    OK(talweg_device_tune(test_device(), tunings[_i % 2]));
    const size_t *shape = shapes[_i / 2], rows = shape[1], columns = shape[2];
    const size_t count = shape[0] * rows * columns;
    const single model = new_stack("adafactor lr=1 eps2=1 d=1e9", shape);
    uint64_t seed = 1;
    float *grad = random_floats(&seed, count);
    double *by_row = calloc(shape[0] * (rows + columns + 1), sizeof *by_row);
    double *by_column = by_row + shape[0] * rows, *by_matrix = by_column + shape[0] * columns;
    for (size_t i = 0; i < count; i++) {
        grad[i] = (grad[i] + 1.5F) * (float)(1 + i / columns % 3);
        const double square = (double)grad[i] * grad[i];
        by_row[i / columns] += square / (double)columns;
        by_column[i / columns / rows * columns + i % columns] += square / (double)rows;
        by_matrix[i / columns / rows] += square / (double)(rows * columns);
    }
    step_with(model, grad);
    for (size_t i = 0; i < count; i++) {
        const size_t matrix = i / columns / rows;
        grad[i] /= (float)-sqrt(by_row[i / columns] * by_column[matrix * columns + i % columns] /
                                by_matrix[matrix]);
    }
    ASSERT_ROLE(model.w, "param", grad, 2e-6);
    free(by_row);
    free(grad);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

enum {
    TABLE_ROWS = 50,
    LENGTH = 5,
    VALUES = TABLE_ROWS * LENGTH
};

/* Steps two tables with the first entries of one list, of which the gradients end up cleared. */
static float *summed_rows(const char *tuning, const int32_t *rows, const float *values,
                          size_t entries)
{
    OK(talweg_device_tune(test_device(), tuning));
    talweg_optimizer *opt = new_optimizer("sgd lr=1 maximize=true sparse=true zero_grad=true");
    talweg_tensor *tables[] = {add_table(opt, "short", TABLE_ROWS, LENGTH, NULL),
                               add_table(opt, "long", TABLE_ROWS, LENGTH, NULL)};
    OK(talweg_allocate(opt));
    for (size_t i = 0; i < COUNT(tables); i++) {
        cl_mem indices = new_buffer(rows, entries * sizeof *rows);
        cl_mem gradients = new_buffer(values, entries * LENGTH * sizeof *values);
        OK(talweg_set_rows(tables[i], (talweg_view){indices}, (talweg_view){gradients},
                           i ? entries : 70));
        clReleaseMemObject(indices);
        clReleaseMemObject(gradients);
    }
    OK(talweg_step(opt));
    ASSERT_ROLE_IS(tables[0], "grad", 0, 0);
    ASSERT_ROLE_IS(tables[1], "grad", 0, 0);
    float *sums = read_role(tables[1], "param");
    talweg_optimizer_destroy(opt);
    return sums;
}

START_TEST(repeats_sum_to_the_same_bits_in_every_profile)
{
    const size_t entries = (const size_t[]){300, 5000, 600000}[_i];
    uint64_t seed = 1;
    float *values = random_floats(&seed, entries * LENGTH);
    int32_t *rows = calloc(entries, sizeof *rows);
    double exact[VALUES] = {0};
    for (size_t k = 0; k < entries; k++) {
        rows[k] = (int32_t)(powf(random_float(&seed), 10) * (TABLE_ROWS - 1));
        for (size_t column = 0; column < LENGTH; column++)
            exact[(size_t)rows[k] * LENGTH + column] += values[k * LENGTH + column] += 2;
    }
    float *first = summed_rows(tunings[0], rows, values, entries);
    for (size_t i = 0; i < VALUES; i++)
        ck_assert_double_le(fabs(first[i] - exact[i]), 1e-6 * exact[i]);
    for (size_t i = 1; i < COUNT(tunings); i++) {
        float *other = summed_rows(tunings[i], rows, values, entries);
        ASSERT_SAME_BITS(other, first, VALUES);
        free(other);
    }
    free(first);
    free(rows);
    free(values);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_loop_test(small, the_global_norm_is_right_at_every_scale, 1, 2);
    tcase_add_loop_test(small, a_trust_ratio_comes_from_the_whole_tensor, 1, 2);
    tcase_add_loop_test(small, adafactor_finds_the_mean_squares_of_any_shape, 0, 1);
    tcase_add_loop_test(small, repeats_sum_to_the_same_bits_in_every_profile, 0, 1);

    TCase *rest = add_case(suite, "rest", NULL);
    tcase_add_loop_test(rest, the_global_norm_is_right_at_every_scale, 0, COUNT(counts));
    tcase_add_loop_test(rest, a_trust_ratio_comes_from_the_whole_tensor, 0, COUNT(counts));
    tcase_add_loop_test(rest, adafactor_finds_the_mean_squares_of_any_shape, 1, 2 * COUNT(shapes));
    tcase_add_loop_test(rest, repeats_sum_to_the_same_bits_in_every_profile, 1, 3);
}
