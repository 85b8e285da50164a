/* 4-bit state: its promises, and the places where half a byte could go astray. */
#include <math.h>
#include <stdlib.h>

#include "support/fixture.h"

#define Q4 "adam state_dtype=q4"

enum {
    BLOCK = 16,
    BLOCKS = 8192,
    DRAWS = BLOCK * BLOCKS
};

/* With no memory, a step stores the gradient and its square. Each block's first is the largest. */
START_TEST(rounding_is_unbiased_even_below_the_range)
{
    static const float values[BLOCK] = {8,    -7,   5,     3.9F,  -2.2F, 1.6F,  1.1F,    1,
                                        0.9F, 0.7F, -0.4F, 0.26F, 0.1F,  0.03F, -0.004F, 0};
    const single model = new_single(Q4 " beta1=0 beta2=0", NULL, DRAWS);
    float *grad = malloc(DRAWS * sizeof *grad);
    for (size_t i = 0; i < DRAWS; i++)
        grad[i] = values[i % BLOCK];
    step_with(model, grad);
    float *m = read_role(model.w, "exp_avg"), *v = read_role(model.w, "exp_avg_sq");
    for (size_t k = 0; k < BLOCK; k++) {
        double mean = 0, mean_square = 0;
        for (size_t i = k; i < DRAWS; i += BLOCK) {
            mean += m[i] / BLOCKS;
            mean_square += v[i] / BLOCKS;
        }
        /* Four deviations. Levels are at most half a value apart, and the least ones here are 1 and
         * 0.5. */
        const double x = values[k], size = fabs(x), draws = sqrt(BLOCKS);
        ck_assert_double_eq_tol(mean, x, 4 * (size < 1 ? sqrt(size) : size / 4) / draws + 1e-9);
        ck_assert_double_eq_tol(mean_square, x ? fmax(x * x, 0.5) : 0, x * x / draws + 1e-9);
    }
    free(grad);
    free(m);
    free(v);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

/* Each step's intake is a five-hundredth of the least level. */
START_TEST(a_slow_moment_leaves_zero_beside_a_large_one)
{
    const single model = new_single(Q4 " beta1=0.999", NULL, DRAWS);
    float *values = malloc(DRAWS * sizeof *values);
    for (size_t i = 0; i < DRAWS; i++)
        values[i] = i % BLOCK ? 0 : 8;
    write_role(model.w, "exp_avg", values);
    for (size_t i = 0; i < DRAWS; i++)
        values[i] = i % BLOCK ? 2 : 8;
    write_role(model.w, "grad", values);
    for (int step = 0; step < 50; step++)
        OK(talweg_step(model.opt));
    OK(talweg_read(model.w, "exp_avg", values, DRAWS));
    double mean = 0;
    for (size_t i = 0; i < DRAWS; i++)
        mean += i % BLOCK ? values[i] / (DRAWS - BLOCKS) : 0;
    ck_assert_double_eq_tol(mean / (2 * (1 - pow(0.999, 50))), 1, 0.04);
    free(values);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

/* Levels from 1 to 8 in an order with no short period, so that no two can change places unseen. */
static float level_at(size_t i)
{
    return FLOATS(1, 1.5F, 2, 3, 4, 6, 8)[(i * i / 3 + i) % 7];
}

static void write_levels(talweg_tensor *tensor, float *m, float *v)
{
    for (size_t i = 0; i < role_size(tensor, "param"); i++) {
        m[i] = i % 3 ? level_at(i) : -level_at(i);
        v[i] = 16 * level_at(i + 5);
    }
    write_role(tensor, "exp_avg", m);
    write_role(tensor, "exp_avg_sq", v);
}

/* A power of two takes a level to a level, so nothing is rounded. */
START_TEST(the_host_and_the_device_agree_on_tensors_of_odd_sizes)
{
    static const size_t sizes[] = {1, 15, 17, 33, 1101};
    talweg_optimizer *opt =
        new_optimizer(Q4 " lr=1 eps=0 bias_correction=false beta1=0.5 beta2=0.25");
    for (size_t k = 0; k < COUNT(sizes); k++)
        add_vector(opt, (char[]){(char)('a' + k), 0}, sizes[k], NULL);
    OK(talweg_allocate(opt));
    float m[1101] = {0}, v[1101] = {0}, w[1101];
    for (size_t k = 0; k < COUNT(sizes); k++)
        write_levels(talweg_tensor_at(opt, k), m, v);
    OK(talweg_step(opt));
    for (size_t i = 0; i < COUNT(m); i++) {
        w[i] = -m[i] / sqrtf(v[i]);
        m[i] /= 2;
        v[i] /= 4;
    }
    for (size_t k = 0; k < COUNT(sizes); k++) {
        ASSERT_ROLE(talweg_tensor_at(opt, k), "param", w, 1e-6);
        ASSERT_ROLE(talweg_tensor_at(opt, k), "exp_avg", m, 0);
        ASSERT_ROLE(talweg_tensor_at(opt, k), "exp_avg_sq", v, 0);
    }
    talweg_optimizer_destroy(opt);
}
END_TEST

static single new_matrix(const char *spec, size_t rows, size_t length, float *m, float *v)
{
    single model = {new_optimizer(spec)};
    OK(talweg_add_tensor(&model.w, model.opt, "w", 2, (size_t[]){rows, length}, NULL));
    OK(talweg_allocate(model.opt));
    write_levels(model.w, m, v);
    return model;
}

START_TEST(rows_that_share_bytes_can_be_masked_and_reordered)
{
    enum {
        ROWS = 9,
        LENGTH = 3
    };
    float m[ROWS * LENGTH] = {0}, v[ROWS * LENGTH] = {0};
    single model = new_matrix(Q4 " row_mask=true beta1=0 beta2=0", ROWS, LENGTH, m, v);
    write_role(model.w, "row_mask", FLOATS(0, 1, 0, 0, 0, 1, 0, 0, 0));
    fill_role(model.w, "grad", 4);
    OK(talweg_step(model.opt));

    static const int32_t rows[] = {8, 1, 0, 0, 3, 6, 5};
    OK(talweg_select_rows(&model.w, 1, rows, COUNT(rows), NULL));
    float expected[2][COUNT(rows) * LENGTH];
    for (size_t i = 0; i < COUNT(expected[0]); i++) {
        const size_t row = rows[i / LENGTH], old = row * LENGTH + i % LENGTH;
        expected[0][i] = row == 1 || row == 5 ? 4 : m[old];
        expected[1][i] = row == 1 || row == 5 ? 16 : v[old];
    }
    ASSERT_ROLE(model.w, "exp_avg", expected[0], 0);
    ASSERT_ROLE(model.w, "exp_avg_sq", expected[1], 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_sparse_step_changes_only_the_rows_that_it_names)
{
    float m[3 * BLOCK] = {0}, v[3 * BLOCK] = {0};
    const single model = new_matrix(Q4 " sparse=true beta1=0.5 beta2=0.25", 3, BLOCK, m, v);
    const talweg_view row = {new_buffer((int32_t[]){1}, sizeof(int32_t))};
    const talweg_view zeros = {new_buffer((float[BLOCK]){0}, sizeof(float[BLOCK]))};
    OK(talweg_set_rows(model.w, row, zeros, 1));
    OK(talweg_step(model.opt));
    for (size_t i = 0; i < BLOCK; i++) {
        m[BLOCK + i] /= 2;
        v[BLOCK + i] /= 4;
    }
    ASSERT_ROLE(model.w, "exp_avg", m, 0);
    ASSERT_ROLE(model.w, "exp_avg_sq", v, 0);
    talweg_optimizer_destroy(model.opt);
    clReleaseMemObject(row.buffer);
    clReleaseMemObject(zeros.buffer);
}
END_TEST

START_TEST(a_value_that_could_round_to_infinity_is_held_back)
{
    const single model = new_single(Q4 " beta1=0 beta2=0", NULL, 1024);
    step_with(model, (float[1024]){0x1.Dp63F, 0x1p63F});
    REFUSED(talweg_wait(model.opt), TALWEG_NONFINITE, "1 element");
    ASSERT_ROLE(model.w, "exp_avg_sq", ((float[1024]){0, 0x1p126F}), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_test(small, the_host_and_the_device_agree_on_tensors_of_odd_sizes);

    TCase *rare = add_case(suite, "rare paths", "small slow_to_compile");
    tcase_add_test(rare, rows_that_share_bytes_can_be_masked_and_reordered);
    tcase_add_test(rare, a_sparse_step_changes_only_the_rows_that_it_names);
    tcase_add_test(rare, a_value_that_could_round_to_infinity_is_held_back);

    TCase *chance = add_case(suite, "chance", "");
    tcase_add_test(chance, rounding_is_unbiased_even_below_the_range);
    tcase_add_test(chance, a_slow_moment_leaves_zero_beside_a_large_one);
}
