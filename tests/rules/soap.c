/* SOAP on matrices: its steps, its bases, its memory, and what it does beside the other features.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "reference/reference.h"
#include "support/fixture.h"

static talweg_tensor *add_matrix(talweg_optimizer *opt, size_t rows, size_t columns)
{
    size_t count = 0;
    while (talweg_tensor_at(opt, count))
        count++;
    char name[24];
    snprintf(name, sizeof name, "%zu", count);
    talweg_tensor *tensor;
    OK(talweg_add_tensor(&tensor, opt, name, 2, (size_t[]){rows, columns}, NULL));
    return tensor;
}

static single new_matrix(const char *spec, size_t rows, size_t columns)
{
    talweg_optimizer *opt = new_optimizer(spec);
    talweg_tensor *w = add_matrix(opt, rows, columns);
    OK(talweg_allocate(opt));
    return (single){opt, w};
}

static void write_noise(talweg_tensor *tensor, uint64_t seed)
{
    float *grad = random_floats(&seed, role_size(tensor, "grad"));
    write_role(tensor, "grad", grad);
    free(grad);
}

static const char *const kept_roles[] = {"param", "exp_avg", "exp_avg_sq", "basis", "covariance"};

static void assert_same_state(talweg_tensor *tensor, talweg_tensor *twin)
{
    for (size_t i = 0; i < COUNT(kept_roles); i++) {
        float *expected = read_role(twin, kept_roles[i]);
        ASSERT_ROLE(tensor, kept_roles[i], expected, 0);
        free(expected);
    }
}

/* Within a share of the role's largest value. With `adopts`, the reference goes on from there. */
static void compare_role(plain_tensor *plain, talweg_tensor *tensor, const char *role, bool adopts)
{
    double *expected = plain_role(plain, role), largest = 0, error = 0;
    float *actual = read_role(tensor, role);
    for (size_t i = 0, count = role_size(tensor, role); i < count; i++) {
        largest = fmax(largest, fabs(expected[i]));
        error = isnan(actual[i]) ? INFINITY : fmax(error, fabs(actual[i] - expected[i]));
        expected[i] = adopts ? actual[i] : expected[i];
    }
    ck_assert_msg(error <= 1e-4 * largest, "%zux%zu, step %g: %s is %g off, and at most %g",
                  plain->rows, plain->columns, plain->steps, role, error, largest);
    free(actual);
}

/* Rounding grows as the bases turn, so only the first steps run free. */
static void follow_reference(size_t rows, size_t columns, int steps)
{
    const single model = new_matrix("soap", rows, columns);
    plain_tensor plain;
    ck_assert(plain_create(&plain, rule_named("soap"), rows, columns));
    for (int step = 1; step <= steps; step++) {
        float *grad = random_floats(&(uint64_t){(uint64_t)step * step}, rows * columns);
        for (size_t i = 0; i < rows * columns; i++)
            plain.grad[i] = grad[i] *= (float)(1 + i % columns % 3);
        step_with(model, grad);
        free(grad);
        plain_step(&plain);
        for (size_t i = 0; i < COUNT(kept_roles); i++)
            compare_role(&plain, model.w, kept_roles[i], step >= 5);
        memcpy(plain.iterate, plain.param, rows * columns * sizeof(double));
    }
    plain_destroy(&plain);
    OK(talweg_optimizer_destroy(model.opt));
}

START_TEST(a_small_matrix_follows_the_reference)
{
    follow_reference(3, 5, 1);
}
END_TEST

START_TEST(every_kind_of_block_follows_the_reference)
{
    static const struct {
        size_t rows, columns;
        int steps;
    } runs[] = {
        {9, 21, 51},  /* past the first turns, and through both repairs */
        {1, 9, 21},   /* no basis for one row */
        {8, 100, 21}, /* none for the long side of a thin matrix */
        {100, 1, 2},  /* none at all */
        {70, 14, 21}, /* cut, since it is long */
        {261, 290, 2} /* cut both ways, into blocks that take a GPU's product several tiles */
    };
    follow_reference(runs[_i].rows, runs[_i].columns, runs[_i].steps);
}
END_TEST

/* A tall matrix spans two windows and shares each with another. Its bands take turns at the
 * gradients of the three bands of a short one. */
START_TEST(a_block_steps_alike_in_any_window)
{
    enum {
        COLUMNS = 2,
        ROWS = 3 * 4096,
        REPEATS = 45,
        SIZE = ROWS * COLUMNS
    };
    OK(talweg_device_tune(test_device(), "cpu")); /* on which a million elements are quick */
    talweg_optimizer *opt = new_optimizer("soap");
    talweg_tensor *first = add_matrix(opt, ROWS, COLUMNS);
    talweg_tensor *tall = add_matrix(opt, (size_t)REPEATS * ROWS, COLUMNS);
    add_matrix(opt, 0, COLUMNS);
    talweg_tensor *last = add_matrix(opt, ROWS, COLUMNS);
    OK(talweg_allocate(opt));
    float *grad = random_floats(&(uint64_t){1}, (size_t)REPEATS * SIZE);
    for (size_t i = SIZE; i < (size_t)REPEATS * SIZE; i++)
        grad[i] = grad[i - SIZE];
    for (size_t i = 0; talweg_tensor_at(opt, i); i++)
        write_role(talweg_tensor_at(opt, i), "grad", grad);
    OK(talweg_step(opt));
    assert_same_state(last, first);
    for (size_t i = 0; i < COUNT(kept_roles); i++) {
        const size_t size = role_size(first, kept_roles[i]);
        float *expected = read_role(first, kept_roles[i]), *actual = read_role(tall, kept_roles[i]);
        ck_assert(expected[size - 1] != 0);
        for (size_t repeat = 0; repeat < REPEATS; repeat++)
            ASSERT_SAME_BITS(actual + repeat * size, expected, size);
        free(expected);
        free(actual);
    }
    free(grad);
    OK(talweg_optimizer_destroy(opt));
}
END_TEST

enum {
    SIDE = 8,
    AREA = SIDE * SIDE
};

/* Of a symmetric orthogonal matrix that has nothing in common with the identity. */
static double sine_basis(size_t row, size_t column)
{
    return sqrt(2.0 / (SIDE + 1)) * sin(CL_M_PI * (double)((row + 1) * (column + 1)) / (SIDE + 1));
}

static void assert_bases_are_orthogonal(talweg_tensor *tensor)
{
    float *bases = read_role(tensor, "basis");
    for (const float *q = bases; q < bases + (size_t)2 * AREA; q += AREA)
        for (size_t i = 0; i < AREA; i++) {
            double dot = 0;
            for (size_t k = 0; k < SIDE; k++)
                dot += (double)q[k * SIDE + i / SIDE] * q[k * SIDE + i % SIDE];
            ck_assert_double_eq_tol(dot, i / SIDE == i % SIDE, 1e-5);
        }
    free(bases);
}

/* The gradient's columns are noise along the sines, whose sizes fall by 3 from each to the next. */
START_TEST(the_basis_finds_the_eigenvectors_of_the_covariance)
{
    const single model = new_matrix("soap", SIDE, SIDE);
    uint64_t seed = 1;
    for (int step = 0; step < 100; step++) {
        float grad[AREA] = {0};
        for (size_t i = 0; i < AREA; i++) {
            const double noise = random_float(&seed) * pow(3, -(double)(i % SIDE));
            for (size_t row = 0; row < SIDE; row++)
                grad[row * SIDE + i / SIDE] += (float)(noise * sine_basis(row, i % SIDE));
        }
        step_with(model, grad);
    }
    assert_bases_are_orthogonal(model.w);
    float *basis = read_role(model.w, "basis");
    for (size_t sine = 0; sine < SIDE; sine++) {
        double nearest = 0;
        for (size_t column = 0; column < SIDE; column++) {
            double cosine = 0;
            for (size_t row = 0; row < SIDE; row++)
                cosine += sine_basis(row, sine) * basis[row * SIDE + column];
            nearest = fmax(nearest, fabs(cosine));
        }
        ck_assert_double_gt(nearest, 0.99);
    }
    free(basis);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

/* It is 0 at first, and then of rank 1, with a first row and a first column that stay 0. */
START_TEST(a_gradient_of_low_rank_and_any_size_moves_the_weights_downhill)
{
    const float size = FLOATS(1, 1e-15F, 1e10F)[_i];
    const single model = new_matrix("soap lr=1 eps=0 weight_decay=0", SIDE, SIDE);
    float grad[AREA] = {0};
    for (int step = 0; step < 3; step++)
        step_with(model, grad);
    ASSERT_ROLE_IS(model.w, "param", 0, 0);
    for (size_t row = 0; row < SIDE; row++)
        for (size_t column = 0; column < SIDE; column++)
            grad[row * SIDE + column] = size * (float)row * sinf((float)column);
    for (int step = 3; step < 50; step++) {
        fill_role(model.w, "param", 0);
        step_with(model, grad);
        float *moves = read_role(model.w, "param");
        double slope = 0, squares = 0;
        for (size_t i = 0; i < AREA; i++) {
            ck_assert(grad[i] != 0 || moves[i] == 0);
            slope += (double)moves[i] * grad[i];
            squares += (double)moves[i] * moves[i];
        }
        ck_assert_double_lt(slope, 0);
        ck_assert_double_le(squares, AREA);
        free(moves);
    }
    OK(talweg_wait(model.opt));
    assert_bases_are_orthogonal(model.w);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(a_bad_element_is_held_back_and_counts_as_0_for_the_others)
{
    const single model = new_matrix("soap", SIDE, SIDE), twin = new_matrix("soap", SIDE, SIDE);
    const float bad[] = {NAN, -INFINITY, 2e12F};
    float *grad = NULL, *before = NULL;
    for (uint64_t step = 1; step <= 3; step++) {
        free(grad);
        free(before);
        before = read_role(model.w, "param");
        grad = random_floats(&(uint64_t){step * step}, AREA);
        for (size_t i = 0; step == 3 && i < COUNT(bad); i++)
            grad[i] = 0;
        step_with(twin, grad);
        memcpy(grad, bad, step == 3 ? sizeof bad : 0);
        step_with(model, grad);
    }
    ck_assert_uint_eq(stats_of(model.opt).held_back, COUNT(bad));
    float *expected = read_role(twin.w, "param"), *bases = read_role(twin.w, "basis");
    memcpy(expected, before, sizeof bad);
    ASSERT_ROLE(model.w, "param", expected, 0);
    ASSERT_ROLE(model.w, "basis", bases, 0);
    free(grad), free(before), free(expected), free(bases);
    talweg_optimizer_destroy(model.opt);
    talweg_optimizer_destroy(twin.opt);
}
END_TEST

/* The host cannot know of a skip, and the optimizer's count is not the tensor's. */
START_TEST(the_bases_turn_by_the_tensors_own_count)
{
    const single model = new_matrix("soap skip_nonfinite=true", SIDE, SIDE);
    const single twin = new_matrix("soap", SIDE, SIDE);
    for (uint64_t step = 1; step <= 26; step++) {
        fill_role(model.w, "grad", step % 2 ? NAN : 1);
        if (step % 2 == 0)
            OK(talweg_sit_out(model.w));
        OK(talweg_step(model.opt));
        write_noise(model.w, step * step);
        write_noise(twin.w, step * step);
        OK(talweg_step(model.opt));
        OK(talweg_step(twin.opt));
    }
    assert_same_state(model.w, twin.w);
    OK(talweg_optimizer_destroy(model.opt));
    OK(talweg_optimizer_destroy(twin.opt));
}
END_TEST

START_TEST(a_resized_matrix_starts_again_and_its_neighbour_goes_on)
{
    talweg_optimizer *opt = new_optimizer("soap");
    talweg_tensor *resized = add_matrix(opt, SIDE, SIDE), *neighbour = add_matrix(opt, SIDE, SIDE);
    OK(talweg_allocate(opt));
    const single alone = new_matrix("soap", SIDE, SIDE), fresh = new_matrix("soap", 3, SIDE);
    for (uint64_t step = 1; step <= 4; step++) {
        if (step == 3) {
            OK(talweg_select_rows(&resized, 1, (int32_t[]){0, 1, 2}, 3, NULL));
            float *weights = read_role(resized, "param");
            write_role(fresh.w, "param", weights);
            free(weights);
            OK(talweg_set_steps(fresh.w, 2));
        }
        talweg_tensor *const all[] = {resized, neighbour, alone.w, fresh.w};
        for (size_t i = 0; i < COUNT(all); i++)
            write_noise(all[i], step * step);
        OK(talweg_step(opt));
        OK(talweg_step(alone.opt));
        OK(step >= 3 ? talweg_step(fresh.opt) : TALWEG_OK);
    }
    assert_same_state(resized, fresh.w);
    assert_same_state(neighbour, alone.w);
    ck_assert(read_first(resized, "basis") != 0);
    REFUSED(talweg_set(opt, NULL, "block_size", 64), TALWEG_INVALID, "block_size=64");
    OK(talweg_optimizer_destroy(opt));
    OK(talweg_optimizer_destroy(alone.opt));
    OK(talweg_optimizer_destroy(fresh.opt));
}
END_TEST

static double state_for_each_parameter(size_t rank, const size_t *shape)
{
    talweg_optimizer *opt = new_optimizer("soap");
    talweg_tensor *w;
    OK(talweg_add_tensor(&w, opt, "w", rank, shape, NULL));
    size_t floats = 0;
    for (size_t i = 1; i < COUNT(kept_roles); i++)
        floats += role_size(w, kept_roles[i]);
    const double bytes = (double)(floats * sizeof(float)) / (double)role_size(w, "param");
    OK(talweg_optimizer_destroy(opt));
    return bytes;
}

START_TEST(the_state_is_bounded_whatever_the_shape)
{
    for (size_t times = 1; times <= 4; times++)
        ck_assert_double_eq(state_for_each_parameter(2, (size_t[]){768, 768 * times}), 24);
    /* Eight experts, and a convolution of 256 by 2,304. */
    ck_assert_double_eq(state_for_each_parameter(3, (size_t[]){8, 256, 512}), 24);
    ck_assert_double_eq(state_for_each_parameter(4, (size_t[]){256, 256, 3, 3}), 24);
    const size_t widths[] = {64, 100, 256, 768, 4096, 50257};
    for (size_t i = 0; i < COUNT(widths); i++)
        for (size_t rank = 1; rank <= 512; rank *= 2) {
            const double most = rank <= 8 ? 9 : 32;
            ck_assert_double_le(state_for_each_parameter(2, (size_t[]){rank, widths[i]}), most);
            ck_assert_double_le(state_for_each_parameter(2, (size_t[]){widths[i], rank}), most);
        }
}
END_TEST

START_TEST(the_scratch_does_not_grow_with_the_model)
{
    uint64_t bytes[2];
    for (size_t i = 0; i < COUNT(bytes); i++) {
        talweg_optimizer *opt = new_optimizer("soap");
        for (size_t layer = 0; layer < (i ? 40 : 4); layer++)
            add_matrix(opt, i ? 8192 : 4096, 768);
        bytes[i] = memory_of(opt, "scratch");
        OK(talweg_optimizer_destroy(opt));
    }
    ck_assert_uint_eq(bytes[1], bytes[0]);
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_test(add_case(suite, "small", "small"), a_small_matrix_follows_the_reference);
    TCase *steps = add_case(suite, "steps", NULL);
    tcase_add_loop_test(steps, every_kind_of_block_follows_the_reference, 0, 6);
    tcase_add_test(add_case(suite, "windows", NULL), a_block_steps_alike_in_any_window);
    TCase *tests = add_case(suite, "soap", NULL);
    tcase_add_test(tests, the_basis_finds_the_eigenvectors_of_the_covariance);
    tcase_add_loop_test(tests, a_gradient_of_low_rank_and_any_size_moves_the_weights_downhill, 0,
                        3);
    tcase_add_test(tests, a_bad_element_is_held_back_and_counts_as_0_for_the_others);
    tcase_add_test(tests, the_bases_turn_by_the_tensors_own_count);
    tcase_add_test(tests, a_resized_matrix_starts_again_and_its_neighbour_goes_on);
    tcase_add_test(tests, the_state_is_bounded_whatever_the_shape);
    tcase_add_test(tests, the_scratch_does_not_grow_with_the_model);
}
