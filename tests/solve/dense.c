/* The dense methods share nothing with the rest of the process: no cache, and no settings. */
#include <threads.h>

#include "solve/host.h"

#include <clblast_c.h>

enum {
    SIZE = 130 /* five blocks of the Cholesky factor, and no whole number of vectors */
};

static double entry(size_t i, size_t j)
{
    return 1 / (1 + fabs((double)i - (double)j)) + (i == j ? 1 + (double)i / SIZE : 0);
}

static void matrix(const host_problem *problem, const double *x, double *out)
{
    for (size_t i = 0; i < (size_t)SIZE * SIZE; i++)
        out[i] = entry(i / SIZE, i % SIZE);
}

/* Its minimum is at cos(i). */
static double quadratic(const host_problem *problem, const double *x, double *gradient)
{
    double value = 0;
    for (size_t i = 0; i < SIZE; i++) {
        gradient[i] = 0;
        for (size_t j = 0; j < SIZE; j++)
            gradient[i] += entry(i, j) * (x[j] - cos((double)j));
        value += gradient[i] * (x[i] - cos((double)i)) / 2;
    }
    return value;
}

static void solve(talweg_device *device, const char *spec)
{
    host_problem problem = {SIZE, quadratic, matrix, .device = device};
    double x[SIZE];
    open_solver(&problem, NULL, "%s gtol=1e-5", spec);
    run_solver(&problem);
    close_solver(&problem, x);
    for (size_t i = 0; i < SIZE; i++)
        ck_assert_double_eq_tol(x[i], cos((double)i), 1e-4);
}

static int solve_by_bfgs(void *device)
{
    solve(device, "bfgs max_iterations=40");
    return 0;
}

START_TEST(threads_solve_side_by_side_and_leave_no_hold_on_the_context)
{
    talweg_device *device;
    OK(talweg_device_open(&device, NULL));
    cl_context context = talweg_device_context(device);
    clRetainContext(context);
    thrd_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++)
        ck_assert_int_eq(thrd_create(&threads[i], solve_by_bfgs, device), thrd_success);
    for (size_t i = 0; i < COUNT(threads); i++)
        thrd_join(threads[i], NULL);
    solve(device, "newton max_iterations=1");
    talweg_device_close(device);

    /* A driver may drop its own references a moment after the queue has finished. */
    cl_uint references = 0;
    for (int tries = 0; tries < 1000 && references != 1; tries++) {
        thrd_sleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        clGetContextInfo(context, CL_CONTEXT_REFERENCE_COUNT, sizeof references, &references, NULL);
    }
    ck_assert_uint_eq(references, 1);
    clReleaseContext(context);
}

/* Under these settings, which are those of some Intel GPUs, CLBlast before 1.6.3 multiplies
 * wrongly. */
START_TEST(newton_is_right_whatever_clblast_is_set_to)
{
    const char *names[] = {"GEMMK", "KREG", "KWG", "KWI", "MDIMA", "MDIMC", "MWG", "NDIMB",
                           "NDIMC", "NWG",  "SA",  "SB",  "STRM",  "STRN",  "VWM", "VWN"};
    const size_t values[] = {1, 2, 1, 1, 4, 4, 32, 8, 8, 64, 0, 0, 0, 0, 2, 2};
    cl_device_id id = talweg_device_id(test_device());
    ck_assert_int_eq(
        CLBlastOverrideParameters(id, "Xgemm", CLBlastPrecisionSingle, COUNT(names), names, values),
        CLBlastSuccess);
    ck_assert_int_eq(CLBlastOverrideParameters(id, "GemmRoutine", CLBlastPrecisionSingle, 1,
                                               (const char *[]){"XGEMM_MIN_INDIRECT_SIZE"},
                                               (size_t[]){0}),
                     CLBlastSuccess);
    solve(test_device(), "newton max_iterations=1");
}

void add_tests(Suite *suite)
{
    const TTest *const tests[] = {
        threads_solve_side_by_side_and_leave_no_hold_on_the_context,
        newton_is_right_whatever_clblast_is_set_to,
    };
    add_all(add_case(suite, "dense", ""), tests, COUNT(tests));
}
