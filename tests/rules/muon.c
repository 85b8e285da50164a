/* Muon's orthogonal matrix, against the plain iteration in float64. */
#include <math.h>
#include <stdlib.h>

#include "support/fixture.h"

#include <clblast_c.h>

typedef enum {
    RANDOM,
    DECAYING, /* singular values over four decades */
    RANK_TWO
} spectrum;

typedef struct {
    size_t rows, columns;
    spectrum spectrum;
    int steps;
    const char *tuning; /* on top of the profile's */
    bool polar_express;
} problem;

static float *new_gradient(problem p)
{
    uint64_t seed = 1;
    if (p.spectrum == RANDOM)
        return random_floats(&seed, p.rows * p.columns);
    const size_t rank = p.spectrum == RANK_TWO ? 2 : p.rows < p.columns ? p.rows : p.columns;
    float *u = random_floats(&seed, rank * p.rows), *v = random_floats(&seed, rank * p.columns);
    float *gradient = calloc(p.rows * p.columns, sizeof *gradient);
    for (size_t k = 0; k < rank; k++) {
        const float size = p.spectrum == DECAYING ? powf(1e-4F, (float)k / (float)rank) : 1;
        for (size_t i = 0; i < p.rows * p.columns; i++)
            gradient[i] += size * u[k * p.rows + i / p.columns] * v[k * p.columns + i % p.columns];
    }
    free(u);
    free(v);
    return gradient;
}

/* x = G x, or x G if the matrix is tall, for a G of `side` by `side`. */
static void apply(double *out, const double *gram, const double *x, problem p)
{
    const bool tall = p.rows > p.columns;
    const size_t side = tall ? p.columns : p.rows;
    const double *left = tall ? x : gram, *right = tall ? gram : x;
    for (size_t i = 0; i < p.rows; i++)
        for (size_t k = 0; k < side; k++)
            for (size_t j = 0; j < p.columns; j++)
                out[i * p.columns + j] += left[i * side + k] * right[k * p.columns + j];
}

/* From arXiv 2505.16932, whose algorithm divides by 1.01 before each but the last. */
static const double polar_express[][3] = {
    {8.28721201814563, -23.595886519098837, 17.300387312530933},
    {4.107059111542203, -2.9478499167379106, 0.5448431082926601},
    {3.9486908534822946, -2.908902115962949, 0.5518191394370137},
    {3.3184196573706015, -2.488488024314874, 0.51004894012372},
    {2.300652019954817, -1.6689039845747493, 0.4188073119525673},
    {1.891301407787398, -1.2679958271945868, 0.37680408948524835},
    {1.8750014808534479, -1.2500016453999487, 0.3750001645474248},
    {1.875, -1.25, 0.375},
};

static void iterate(double *x, problem p, int step)
{
    const double *c = p.polar_express ? polar_express[step < 7 ? step : 7]
                                      : (const double[]){3.4445, -4.775, 2.0315};
    for (size_t i = 0; p.polar_express && step < 7 && i < p.rows * p.columns; i++)
        x[i] /= 1.01;
    const bool tall = p.rows > p.columns;
    const size_t count = p.rows * p.columns, side = tall ? p.columns : p.rows;
    const size_t across = tall ? 1 : p.columns, along = tall ? p.columns : 1;
    double *gram = calloc(side * side + 2 * count, sizeof *gram);
    double *cubic = gram + side * side, *quintic = cubic + count;
    for (size_t i = 0; i < side; i++)
        for (size_t k = 0; k < (tall ? p.rows : p.columns); k++)
            for (size_t j = 0; j < side; j++)
                gram[i * side + j] += x[i * across + k * along] * x[j * across + k * along];
    apply(cubic, gram, x, p);
    apply(quintic, gram, cubic, p);
    for (size_t i = 0; i < count; i++)
        x[i] = c[0] * x[i] + c[1] * cubic[i] + c[2] * quintic[i];
    free(gram);
}

static double *newton_schulz(const float *gradient, problem p)
{
    const size_t count = p.rows * p.columns;
    double *x = calloc(count, sizeof *x), norm = 0;
    for (size_t i = 0; i < count; i++)
        norm = hypot(norm, gradient[i]);
    for (size_t i = 0; i < count; i++)
        x[i] = gradient[i] / norm;
    for (int step = 0; step < p.steps; step++)
        iterate(x, p, step);
    return x;
}

static void assert_step_is_right(problem p)
{
    OK(talweg_device_tune(test_device(), p.tuning ? p.tuning : ""));
    single model = {new_optimizer("muon lr=1 momentum=0 weight_decay=0")};
    OK(talweg_set(model.opt, NULL, "ns_steps", p.steps));
    OK(talweg_set(model.opt, NULL, "coefficients", p.polar_express));
    OK(talweg_add_tensor(&model.w, model.opt, "w", 2, (size_t[]){p.rows, p.columns}, NULL));
    OK(talweg_allocate(model.opt));
    float *gradient = new_gradient(p);
    step_with(model, gradient);
    OK(talweg_wait(model.opt));

    float *actual = read_role(model.w, "param");
    double *expected = newton_schulz(gradient, p), error = 0, norm = 0;
    const double rate = sqrt(fmax(1, (double)p.rows / (double)p.columns));
    for (size_t i = 0; i < p.rows * p.columns; i++) {
        error = hypot(error, actual[i] / rate + expected[i]);
        norm = hypot(norm, expected[i]);
    }
    ck_assert_double_le(error / norm, 1e-3);
    free(gradient);
    free(actual);
    free(expected);
    talweg_optimizer_destroy(model.opt);
}

/* The first few are small enough for Oclgrind, and still cross the edge of a tile. */
enum {
    SMALL_PROBLEMS = 4
};

static const problem problems[] = {
    {7, 70, RANDOM, 2},
    {70, 7, DECAYING, 5},
    {17, 18, RANK_TWO, 2, "group_size=4"},
    {5, 5, RANDOM, 3},
    {1, 1, RANDOM, 5},
    {1, 300, RANDOM, 5},
    {300, 1, RANDOM, 5},
    {128, 128, RANDOM, 5},
    {131, 131, DECAYING, 5},
    {131, 263, RANDOM, 5},
    {131, 263, DECAYING, 5},
    {131, 263, RANK_TWO, 5},
    {801, 67, RANDOM, 5},
    {801, 67, DECAYING, 5},
    {801, 67, RANK_TWO, 5},
    {33, 65, RANDOM, 0},
    {33, 65, DECAYING, 6},
    {33, 65, DECAYING, 9},
    {771, 773, RANDOM, 1},
    {131, 263, RANDOM, 5, .polar_express = true},
    {131, 263, DECAYING, 5, .polar_express = true},
    {801, 67, RANK_TWO, 5, .polar_express = true},
    {67, 67, DECAYING, 5, .polar_express = true},
    {1, 300, RANDOM, 5, .polar_express = true},
    {33, 65, DECAYING, 10, .polar_express = true},
};

START_TEST(a_step_agrees_with_float64)
{
    assert_step_is_right(problems[_i]);
}
END_TEST

/* CLBlast picks these for Intel's Skylake GPUs, and its batched product then returns garbage. */
START_TEST(clblasts_settings_do_not_reach_muon)
{
    cl_device_id id = talweg_device_id(test_device());
    const char *names[] = {"GEMMK", "KREG", "KWG", "KWI", "MDIMA", "MDIMC", "MWG", "NDIMB",
                           "NDIMC", "NWG",  "SA",  "SB",  "STRM",  "STRN",  "VWM", "VWN"};
    const size_t values[] = {1, 2, 1, 1, 4, 4, 32, 8, 8, 64, 0, 0, 0, 0, 2, 2};
    CL_OK(CLBlastOverrideParameters(id, "Xgemm", CLBlastPrecisionSingle, COUNT(names), names,
                                    values));
    CL_OK(CLBlastOverrideParameters(id, "GemmRoutine", CLBlastPrecisionSingle, 1,
                                    (const char *[]){"XGEMM_MIN_INDIRECT_SIZE"}, (size_t[]){192}));
    assert_step_is_right((problem){256, 257, RANDOM, 5});
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_loop_test(add_case(suite, "edges", "small"), a_step_agrees_with_float64, 0,
                        SMALL_PROBLEMS);
    tcase_add_loop_test(add_case(suite, "shapes", NULL), a_step_agrees_with_float64, SMALL_PROBLEMS,
                        COUNT(problems));
    tcase_add_test(add_case(suite, "clblast", NULL), clblasts_settings_do_not_reach_muon);
}
