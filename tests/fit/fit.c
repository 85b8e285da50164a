/* talweg_fit in both launch shapes. tests/python/test_fit.py compares it with SciPy. */
#include <math.h>
#include <stdlib.h>

#include <talweg/fit.h>

#include "device/kernel.h"
#include "support/fixture.h"

enum {
    FITS = 19, /* more than a vector, and not a whole number of them */
    POINTS = 18,
    PARAMETERS = 3
};

static uint64_t launches;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
__typeof__(tw_kernel_launch) __real_tw_kernel_launch, __wrap_tw_kernel_launch;

talweg_status __wrap_tw_kernel_launch(talweg_device *device, const tw_kernel *kernel, size_t groups,
                                      const tw_argument *arguments, size_t count)
{
    launches += groups > 0;
    return __real_tw_kernel_launch(device, kernel, groups, arguments, count);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static const talweg_fit_model decay = {"a * exp(-x / tau) + c", "a tau c"};

typedef struct {
    float x[POINTS], y[FITS][POINTS], truth[FITS][PARAMETERS], start[FITS][PARAMETERS];
} problem;

typedef struct {
    float parameters[FITS][PARAMETERS], errors[FITS][PARAMETERS], cost[FITS];
    uint32_t iterations[FITS];
    uint8_t outcomes[FITS];
} results;

static problem decays(float noise)
{
    problem made;
    uint64_t seed = 1;
    for (int fit = 0; fit < FITS; fit++) {
        const float a = 100 + 5.0F * fit, tau = 3 + 0.125F * fit, c = 10;
        memcpy(made.truth[fit], FLOATS(a, tau, c), sizeof made.truth[fit]);
        memcpy(made.start[fit], FLOATS(150, 4, 5), sizeof made.start[fit]);
        for (int i = 0; i < POINTS; i++) {
            made.x[i] = (float)i;
            made.y[fit][i] = a * expf(-made.x[i] / tau) + c + noise * random_float(&seed);
        }
    }
    return made;
}

static talweg_fit_data data_of(const problem *given)
{
    return (talweg_fit_data){FITS, POINTS, {given->x, .shared = true}, {given->y}, {given->start}};
}

static results fit_model(talweg_fit_model model, talweg_fit_data data, const char *options)
{
    results found;
    memset(&found, 0, sizeof found);
    const talweg_fit_results out = {found.parameters, found.outcomes,  found.errors, NULL,
                                    found.cost,       found.iterations};
    OK(talweg_fit(&out, test_device(), &model, &data, options));
    return found;
}

static void assert_same_fit(const results *a, int in_a, const results *b, int in_b)
{
    ASSERT_SAME_BITS(a->parameters[in_a], b->parameters[in_b], PARAMETERS);
    ASSERT_SAME_BITS(a->errors[in_a], b->errors[in_b], PARAMETERS);
    ASSERT_SAME_BITS(&a->cost[in_a], &b->cost[in_b], 1);
    ck_assert_uint_eq(a->iterations[in_a], b->iterations[in_b]);
    ck_assert_uint_eq(a->outcomes[in_a], b->outcomes[in_b]);
}

static void assert_finds_the_truth(const results *found, const problem *given, int first)
{
    for (int fit = first; fit < FITS; fit++) {
        ck_assert_uint_eq(found->outcomes[fit], TALWEG_FIT_CONVERGED);
        for (int k = 0; k < PARAMETERS; k++)
            ck_assert_float_eq_tol(found->parameters[fit][k] / given->truth[fit][k], 1, 5e-5);
    }
}

START_TEST(exact_data_give_their_parameters_in_any_units)
{
    static const float units[][2] = {{1, 1}, {1e-22F, 1e-12F}, {1e22F, 1e12F}};
    const float of_y = units[_i][0], of_x = units[_i][1], of_parameters[] = {of_y, of_x, of_y};
    problem given = decays(0);
    for (int i = 0; i < POINTS; i++)
        given.x[i] *= of_x;
    for (int fit = 0; fit < FITS; fit++) {
        for (int i = 0; i < POINTS; i++)
            given.y[fit][i] *= of_y;
        for (int k = 0; k < PARAMETERS; k++) {
            given.truth[fit][k] *= of_parameters[k];
            given.start[fit][k] *= of_parameters[k];
        }
    }
    const results found = fit_model(decay, data_of(&given), NULL);
    assert_finds_the_truth(&found, &given, 0);
}
END_TEST

START_TEST(a_bad_fit_has_its_own_outcome_and_spoils_no_other)
{
    problem given = decays(1);
    const results clean = fit_model(decay, data_of(&given), NULL);
    given.y[0][3] = INFINITY;
    given.start[1][1] = NAN;
    given.start[2][1] = -1e-3F;
    for (int i = 2; i < POINTS; i++)
        given.y[3][i] = NAN;
    given.start[4][1] = 1e-3F; /* the decay is over before the second point */
    const results found = fit_model(decay, data_of(&given), NULL);

    const uint8_t expected[] = {TALWEG_FIT_BAD_DATA, TALWEG_FIT_BAD_START, TALWEG_FIT_BAD_START,
                                TALWEG_FIT_TOO_FEW_POINTS, TALWEG_FIT_SINGULAR};
    ck_assert_mem_eq(found.outcomes, expected, sizeof expected);
    for (int fit = 0; fit < 4; fit++)
        ck_assert(isnan(found.parameters[fit][0]) && isnan(found.errors[fit][0]) &&
                  isnan(found.cost[fit]));
    ck_assert(isinf(found.errors[4][1]));
    for (int fit = COUNT(expected); fit < FITS; fit++)
        assert_same_fit(&found, fit, &clean, fit);
}
END_TEST

START_TEST(the_iteration_limit_holds_across_launches)
{
    problem given = decays(1);
    for (int i = 0; i < POINTS; i++)
        given.y[FITS - 2][i] = 100 - given.x[i]; /* a line, which is a decay with tau = infinity */
    const results found = fit_model(decay, data_of(&given), "max_iterations=23");
    ck_assert_uint_eq(found.outcomes[FITS - 2], TALWEG_FIT_ITERATION_LIMIT);
    ck_assert_uint_eq(found.iterations[FITS - 2], 23);
    ck_assert_float_gt(found.parameters[FITS - 2][1], 20);
    ck_assert_uint_eq(found.outcomes[FITS - 1], TALWEG_FIT_CONVERGED);
}
END_TEST

START_TEST(data_on_the_device_and_in_chunks_give_the_same_bits)
{
    const problem given = decays(1);
    const results whole = fit_model(decay, data_of(&given), NULL);
    talweg_device *device = test_device();
    cl_mem buffer = new_buffer(&given, sizeof given);
    talweg_fit_data data = data_of(&given);
    if (_i) {
        data.y = (talweg_fit_array){.device = {buffer, offsetof(problem, y) / sizeof(float)}};
        data.x = (talweg_fit_array){.device = {buffer}, .shared = true};
    }
    device->info.memory = device->allocated + 4000;
    const uint64_t before = launches;
    const results chunked = fit_model(decay, data, NULL);
    ck_assert_uint_ge(launches - before, 2);
    for (int fit = 0; fit < FITS; fit++)
        assert_same_fit(&chunked, fit, &whole, fit);
    CL_OK(clReleaseMemObject(buffer));
}
END_TEST

/* Every feature at once. Each fit has its own x, and wrong values of y that must not count. */
START_TEST(counts_with_weights_bounds_and_a_fixed_parameter)
{
    problem given = decays(0);
    float x[FITS][POINTS], weights[FITS][POINTS], upper[FITS][PARAMETERS];
    for (int fit = 0; fit < FITS; fit++) {
        for (int i = 0; i < POINTS; i++) {
            x[fit][i] = given.x[i];
            weights[fit][i] = 1.0F + i;
        }
        weights[fit][fit % POINTS] = 0;
        x[fit][(fit + 1) % POINTS] = NAN;
        given.y[fit][fit % POINTS] = given.y[fit][(fit + 1) % POINTS] = -1000;
        given.start[fit][0] = given.truth[fit][0];
        memcpy(upper[fit], FLOATS(INFINITY, INFINITY, 20), sizeof upper[fit]);
    }
    upper[0][1] = 2.5F;
    upper[1][1] = -1;
    weights[2][9] = -1;
    given.y[3][9] = -1;
    talweg_fit_data data = data_of(&given);
    data.x = (talweg_fit_array){x};
    data.weights.host = weights;
    data.lower = (talweg_fit_array){FLOATS(0, 0.1F, 0), .shared = true};
    data.upper.host = upper;
    talweg_fit_model model = decay;
    model.fixed = "a";
    const results found = fit_model(model, data, "likelihood=poisson");

    const uint8_t expected[] = {TALWEG_FIT_CONVERGED, TALWEG_FIT_BAD_BOUNDS, TALWEG_FIT_BAD_DATA,
                                TALWEG_FIT_BAD_DATA};
    ck_assert_mem_eq(found.outcomes, expected, sizeof expected);
    ck_assert_float_eq(found.parameters[0][1], 2.5F);
    ck_assert_float_eq(found.errors[0][0], 0);
    assert_finds_the_truth(&found, &given, COUNT(expected));
}
END_TEST

/* The start is on a bound, beyond which the model is NaN. */
START_TEST(a_model_in_opencl_c_is_differenced_within_its_bounds)
{
    const talweg_fit_model model = {
        .parameters = "a tau c",
        .source = "real model(const real *x, const real *p)\n"
                  "{ return p[2] < 5 ? NAN : p[0] * exp(-x[0] / p[1]) + p[2]; }"};
    const problem given = decays(0);
    talweg_fit_data data = data_of(&given);
    data.lower = (talweg_fit_array){FLOATS(0, 1, 5), .shared = true};
    const results found = fit_model(model, data, NULL);
    assert_finds_the_truth(&found, &given, 0);
}
END_TEST

/* With this many points, a launch has time for one iteration. */
START_TEST(pausing_and_missing_points_change_no_bit)
{
    const problem given = decays(1);
    const results plain = fit_model(decay, data_of(&given), NULL);
    float *x = malloc(sizeof(float[2][TALWEG_MAX_FIT_POINTS])), *y = x + TALWEG_MAX_FIT_POINTS;
    for (int i = 0; i < TALWEG_MAX_FIT_POINTS; i++) {
        const bool is_kept = i % 1000 == 0 && i / 1000 < POINTS;
        x[i] = is_kept ? given.x[i / 1000] : -1e6F;
        y[i] = is_kept ? given.y[5][i / 1000] : NAN;
    }
    const uint64_t before = launches;
    const results padded = fit_model(
        decay, (talweg_fit_data){1, TALWEG_MAX_FIT_POINTS, {x, .shared = true}, {y}, {given.start}},
        NULL);
    assert_same_fit(&padded, 0, &plain, 5);
    ck_assert_uint_ge(padded.iterations[0], 2);
    ck_assert_uint_eq(launches - before, padded.iterations[0]);
    free(x);
}
END_TEST

START_TEST(a_gpu_gets_many_fits_in_several_launches)
{
    enum {
        MANY = 30000
    };
    const problem given = decays(1);
    talweg_device *device = test_device();
    device->info.compute_units = 1;
    static float parameters[MANY][PARAMETERS];
    static uint8_t outcomes[MANY];
    talweg_fit_data data = data_of(&given);
    data.fits = MANY;
    data.y.shared = data.start.shared = true;
    const uint64_t before = launches;
    OK(talweg_fit(&(talweg_fit_results){parameters, outcomes}, device, &decay, &data, NULL));
    ck_assert_int_eq(launches - before > 1, device->profile.gpu);
    const results one = fit_model(decay, data_of(&given), NULL);
    int same = 0;
    for (int fit = 0; fit < MANY; fit++)
        same += outcomes[fit] == TALWEG_FIT_CONVERGED && parameters[fit][1] == one.parameters[0][1];
    ck_assert_int_eq(same, MANY);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_test(small, a_bad_fit_has_its_own_outcome_and_spoils_no_other);
    tcase_add_test(small, the_iteration_limit_holds_across_launches);
    tcase_add_test(small, counts_with_weights_bounds_and_a_fixed_parameter);
    tcase_add_test(small, a_model_in_opencl_c_is_differenced_within_its_bounds);
    TCase *larger = add_case(suite, "larger", "");
    tcase_add_loop_test(larger, exact_data_give_their_parameters_in_any_units, 0, 3);
    tcase_add_loop_test(larger, data_on_the_device_and_in_chunks_give_the_same_bits, 0, 2);
    tcase_add_test(larger, pausing_and_missing_points_change_no_bit);
    tcase_add_test(larger, a_gpu_gets_many_fits_in_several_launches);
}
