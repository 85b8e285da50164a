/* The vector passes, in both launch profiles: against the textbook, at awkward sizes, in a box. */
#include <stdlib.h>

#include "solve/host.h"

enum {
    TWO_TILES = 4099,   /* a few elements into a second tile on a GPU */
    MAX_SIZE = 1100000, /* more tiles than one work-group sums */
    STEPS = 7
};

static double target(size_t i)
{
    return 2 * sin((double)i + 1);
}

/* Each unknown has a minimum of its own, so a box just clips them. */
static double bowls(const host_problem *problem, const double *x, double *gradient)
{
    double value = 0;
    for (size_t i = 0; i < problem->size; i++) {
        const double gap = x[i] - target(i), stiffness = (double)(1 + i % 7);
        value += stiffness * gap * gap / 2 + gap * gap * gap * gap / 4;
        gradient[i] = stiffness * gap + gap * gap * gap;
    }
    return value;
}

static void solve_bowls(size_t size, const char *method, const char *dtype)
{
    double *x = calloc(size, sizeof *x), worst = 0;
    host_problem problem = {size, bowls};
    open_solver(&problem, NULL, "%s dtype=%s", method, dtype);
    ck_assert_msg(run_solver(&problem).outcome == TALWEG_CONVERGED, "%s, %zu", method, size);
    close_solver(&problem, x);
    for (size_t i = 0; i < size; i++)
        worst = fmax(worst, fabs(x[i] - target(i)));
    free(x);
    ck_assert_double_le(worst, 1e-5);
}

START_TEST(every_unknown_is_solved_at_sizes_around_a_vector_and_a_tile)
{
    const size_t sizes[] = {1, 3, 16, 17, 1023, 1024, 1025, 2048, 4096, 4097, 70000};
    for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
        solve_bowls(sizes[i / 2], "lbfgs history=3", dtypes[i % 2]);
        solve_bowls(sizes[i / 2], "newton-cg", dtypes[i % 2]);
    }
}

START_TEST(ten_million_unknowns_converge_in_fp32)
{
    const char *const methods[] = {"lbfgs", "cg", "newton-cg"};
    solve_bowls(10000000, methods[_i], "fp32");
}

static void third(const host_problem *problem, const double *vector, double *out)
{
    for (size_t i = 0; i < problem->size; i++)
        out[i] = vector[i] / 3;
}

/* Equal terms round the same way every time, which is the worst case for a long sum. */
START_TEST(a_sum_of_four_million_terms_keeps_fp32_accuracy)
{
    host_problem problem = {4000000, .product = third};
    double *rhs = malloc(problem.size * sizeof *rhs);
    for (size_t i = 0; i < problem.size; i++)
        rhs[i] = 0.7;
    open_solver(&problem, NULL, "linear-cg rtol=2e-6");
    OK(talweg_solver_write(problem.solver, "rhs", rhs, problem.size));
    free(rhs);
    const talweg_report report = run_solver(&problem);
    close_solver(&problem, NULL);
    ck_assert_int_eq(report.outcome, TALWEG_CONVERGED);
    ck_assert_uint_eq(report.iterations, 1);
    ck_assert_double_eq_tol(report.value / (-1.5 * 0.7 * 0.7 * 4e6), 1, 2e-6);
}

static double dot(const double *a, const double *b, size_t size)
{
    double sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add(double *to, double weight, const double *vector, size_t size)
{
    for (size_t i = 0; i < size; i++)
        to[i] += weight * vector[i];
}

typedef struct {
    double s[MAX_SIZE], y[MAX_SIZE];
} pair;

/* The textbook's recursion: q becomes H q. */
static void two_loops(double *q, const pair *pairs, int count, size_t size)
{
    double alpha[STEPS];
    for (int k = count - 1; k >= 0; k--) {
        alpha[k] = dot(pairs[k].s, q, size) / dot(pairs[k].s, pairs[k].y, size);
        add(q, -alpha[k], pairs[k].y, size);
    }
    const pair *newest = &pairs[count - 1];
    add(q, dot(newest->s, newest->y, size) / dot(newest->y, newest->y, size) - 1, q, size);
    for (int k = 0; k < count; k++)
        add(q, alpha[k] - dot(pairs[k].y, q, size) / dot(pairs[k].s, pairs[k].y, size), pairs[k].s,
            size);
}

static void follow_the_textbook(size_t size, const char *dtype, double tolerance)
{
    static pair pairs[STEPS];
    static double x[MAX_SIZE], g[MAX_SIZE], expected[MAX_SIZE];
    const int history = 3;
    host_problem problem = {size, bowls};
    open_solver(&problem, NULL, "lbfgs history=%d dtype=%s", history, dtype);
    memset(x, 0, size * sizeof *x);
    bowls(&problem, x, g);
    for (int k = 0; k < STEPS; k++) {
        double *s = pairs[k].s, *y = pairs[k].y;
        const int count = k < history ? k : history;
        memcpy(expected, g, size * sizeof *g);
        if (count)
            two_loops(expected, pairs + k - count, count, size);
        OK(talweg_solver_iterate(NULL, problem.solver));
        OK(talweg_solver_read(problem.solver, "x", s, size));
        OK(talweg_solver_read(problem.solver, "gradient", y, size));
        add(s, -1, x, size);
        add(y, -1, g, size);
        add(x, 1, s, size);
        add(g, 1, y, size);
        /* After the first, every step on this function is a whole one. */
        add(expected, 1, s, size);
        if (count)
            ck_assert_double_le(sqrt(dot(expected, expected, size) / dot(s, s, size)), tolerance);
    }
    close_solver(&problem, NULL);
}

START_TEST(lbfgs_takes_the_steps_of_the_two_loop_recursion)
{
    follow_the_textbook(TWO_TILES, dtypes[_i], _i ? 1e-13 : 1e-5);
}

START_TEST(lbfgs_takes_those_steps_with_a_million_unknowns)
{
    follow_the_textbook(MAX_SIZE, "fp32", 1e-5);
}

START_TEST(a_history_that_is_copied_or_kept_goes_on_as_the_same_solve)
{
    static double x[TWO_TILES], s[TWO_TILES], y[TWO_TILES], expected[TWO_TILES];
    host_problem first = {TWO_TILES, bowls}, second = first;
    open_solver(&first, NULL, "lbfgs gtol=0 history=2 max_iterations=3");
    run_solver(&first);
    OK(talweg_solver_read(first.solver, "x", x, TWO_TILES));
    open_solver(&second, NULL, "lbfgs gtol=0 history=2 max_iterations=2 warm_start=true");
    ck_assert_uint_eq(talweg_solver_pair_count(first.solver), 2);
    for (size_t i = 0; i < 2; i++) {
        OK(talweg_solver_read_pair(first.solver, i, s, y, TWO_TILES));
        OK(talweg_solver_add_pair(second.solver, s, y, TWO_TILES));
    }
    /* The secant equation: the inverse Hessian takes the newest y to its s. */
    OK(talweg_solver_direction(first.solver, y, expected, TWO_TILES));
    add(expected, 1, s, TWO_TILES);
    ck_assert_double_le(dot(expected, expected, TWO_TILES), 1e-10 * dot(s, s, TWO_TILES));
    add(y, -2, y, TWO_TILES);
    OK(talweg_solver_add_pair(second.solver, s, y, TWO_TILES)); /* curved downwards, so left out */

    OK(talweg_solver_write(second.solver, "x", x, TWO_TILES));
    run_solver(&second);
    close_solver(&second, x);
    OK(talweg_solver_set(first.solver, "max_iterations", 5));
    ck_assert_uint_eq(run_solver(&first).iterations, 5);
    OK(talweg_solver_read(first.solver, "x", expected, TWO_TILES));
    ck_assert_mem_eq(x, expected, sizeof x);
    OK(talweg_solver_write(first.solver, "x", x, TWO_TILES));
    ck_assert_uint_eq(talweg_solver_pair_count(first.solver), 0);
    close_solver(&first, NULL);
}

/* `data` is the gradient. */
static double plane(const host_problem *problem, const double *x, double *gradient)
{
    memcpy(gradient, problem->data, problem->size * sizeof *gradient);
    return dot(gradient, x, problem->size);
}

START_TEST(one_element_in_a_million_decides_the_gradients_norm)
{
    static double gradient[MAX_SIZE];
    const size_t places[] = {0, MAX_SIZE / 2, MAX_SIZE - 1};
    for (size_t i = 0; i < COUNT(places); i++) {
        host_problem problem = {MAX_SIZE, plane, .data = gradient};
        open_solver(&problem, NULL, "gd gtol=10");
        gradient[places[i]] = NAN;
        REFUSED(talweg_solver_run(NULL, problem.solver), TALWEG_NONFINITE, "not finite");
        gradient[places[i]] = -3;
        ck_assert_double_eq(run_solver(&problem).gradient_norm, 3);
        gradient[places[i]] = 1;
        close_solver(&problem, NULL);
    }
}

static double slope(const host_problem *problem, const double *x, double *gradient)
{
    gradient[0] = 1;
    return x[0];
}

START_TEST(a_slope_ends_on_its_bound_and_is_never_evaluated_past_it)
{
    /* Neither 0.7 nor 0.1 is a float, and the nearest ones lie outside. */
    const double boxes[][3] = {{0, 1, 1}, {0.7, 5, 1}, {-3, 0.1, -1}};
    for (size_t i = 0; i < COUNT(boxes); i++) {
        const double *box = boxes[i];
        host_problem problem = {1, slope, .scale = box[2], .lower = box, .upper = box + 1};
        double x = (box[0] + box[1]) / 2;
        open_solver(&problem, &x, "lbfgs lower=%g upper=%g", box[0], box[1]);
        const talweg_report report = run_solver(&problem);
        close_solver(&problem, &x);
        ck_assert_int_eq(report.outcome, TALWEG_CONVERGED);
        ck_assert_double_eq(report.gradient_norm, 0);
        ck_assert_double_le(fabs(x - box[box[2] < 0]), 1e-7 * fabs(x));
    }
}

START_TEST(a_bound_from_a_device_buffer_joins_a_scalar_one)
{
    enum {
        SIZE = 21,
        OFFSET = 5
    };
    float limits[OFFSET + SIZE] = {0};
    double x[SIZE], lower[SIZE], upper[SIZE];
    for (size_t i = 0; i < SIZE; i++) {
        x[i] = 9;
        lower[i] = 0.25;
        upper[i] = limits[OFFSET + i] = i % 3 ? 0.25F * (float)(i % 4 + 1) : INFINITY;
    }
    cl_mem buffer =
        clCreateBuffer(talweg_device_context(test_device()),
                       CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, sizeof limits, limits, NULL);
    host_problem problem = {SIZE, bowls, .lower = lower, .upper = upper};
    open_solver(&problem, x, "lbfgs lower=0.25 history=3");
    OK(talweg_solver_copy(problem.solver, "upper", (talweg_view){buffer, OFFSET}));
    clReleaseMemObject(buffer);
    ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_CONVERGED);
    talweg_curvature curvature;
    OK(talweg_solver_classify(&curvature, problem.solver));
    ck_assert_int_eq(curvature.kind, TALWEG_MINIMUM);
    close_solver(&problem, x);
    for (size_t i = 0; i < SIZE; i++)
        ck_assert_double_eq_tol(x[i], fmin(fmax(target(i), lower[i]), upper[i]), 1e-5);
}

/* Its minimum with an L1 penalty is the target, moved towards 0 by the weight over the stiffness.
 */
static double parabolas(const host_problem *problem, const double *x, double *gradient)
{
    double value = 0;
    for (size_t i = 0; i < problem->size; i++) {
        gradient[i] = (double)(1 + i % 7) * (x[i] - target(i));
        value += gradient[i] * (x[i] - target(i)) / 2;
    }
    return value;
}

static void shrink(size_t size, double lower, bool spares_first)
{
    static double x[TWO_TILES], weights[TWO_TILES], gradient[TWO_TILES];
    host_problem problem = {size, parabolas};
    for (size_t i = 0; i < size; i++) {
        x[i] = cos(3.0 * (double)i);
        weights[i] = spares_first && i == 0 ? 0 : 3;
    }
    open_solver(&problem, x, "lbfgs history=3 l1=3 lower=%g", lower);
    if (spares_first)
        OK(talweg_solver_write(problem.solver, "l1", weights, size));
    const talweg_report report = run_solver(&problem);
    close_solver(&problem, x);
    double value = parabolas(&problem, x, gradient), worst = 0;
    size_t wrong_zeros = 0;
    for (size_t i = 0; i < size; i++) {
        const double shrunk = fmax(fabs(target(i)) - weights[i] / (double)(1 + i % 7), 0);
        const double expected = fmax(copysign(shrunk, target(i)), lower);
        worst = fmax(worst, fabs(x[i] - expected));
        wrong_zeros += (x[i] == 0) != (expected == 0);
        value += weights[i] * fabs(x[i]);
    }
    ck_assert_int_eq(report.outcome, TALWEG_CONVERGED);
    ck_assert_uint_eq(wrong_zeros, 0);
    ck_assert_double_le(worst, 1e-4);
    ck_assert_double_eq_tol(report.value, value, 1e-6 * value);
}

START_TEST(an_l1_penalty_gives_exact_zeros_within_bounds_and_by_its_weights)
{
    shrink(13, -0.5, true);
}

START_TEST(so_it_does_across_tiles_and_where_the_box_leaves_out_zero)
{
    shrink(TWO_TILES, -INFINITY, false);
    shrink(13, 0.25, false);
}

START_TEST(host_callbacks_give_the_bits_of_those_on_the_device)
{
    const char *const methods[] = {"lbfgs", "lbfgs lower=-1", "newton-cg", "newton"};
    for (size_t i = 0; i < COUNT(methods); i++) {
        double x[2][2];
        for (int on_host = 0; on_host < 2; on_host++) {
            host_problem problem = rosenbrock;
            problem.on_host = on_host;
            open_solver(&problem, rosenbrock_start, "%s max_iterations=6", methods[i]);
            ck_assert_double_lt(run_solver(&problem).value, 4);
            close_solver(&problem, x[on_host]);
        }
        ck_assert_mem_eq(x[0], x[1], sizeof x[0]);
    }
}

START_TEST(the_sizes_of_the_unknowns_become_their_scale)
{
    const double units[] = {0x1p20, 0x1p-20}, start[] = {-1.25 * units[0], units[1]};
    host_problem problem = {2, rosenbrock_in_units, .data = units};
    double scale[2];
    open_solver(&problem, start, "lbfgs max_iterations=3");
    ck_assert_double_lt(run_solver(&problem).value, 5);
    OK(talweg_solver_read(problem.solver, "scale", scale, 2));
    close_solver(&problem, NULL);
    ck_assert(scale[0] == -start[0] && scale[1] == start[1]);
}

START_TEST(the_second_order_passes_solve_a_small_problem)
{
    solve_bowls(5, "newton-cg", "fp32");
    solve_bowls(5, "newton", "fp32");
}

START_TEST(the_dense_methods_solve_across_blocks)
{
    solve_bowls(40, "newton", "fp32");
    solve_bowls(40, "bfgs", "fp32");
}

void add_tests(Suite *suite)
{
    const TTest *const small[] = {
        a_slope_ends_on_its_bound_and_is_never_evaluated_past_it,
        a_bound_from_a_device_buffer_joins_a_scalar_one,
        the_second_order_passes_solve_a_small_problem,
        an_l1_penalty_gives_exact_zeros_within_bounds_and_by_its_weights,
        the_sizes_of_the_unknowns_become_their_scale,
        a_history_that_is_copied_or_kept_goes_on_as_the_same_solve,
    };
    const TTest *const others[] = {
        every_unknown_is_solved_at_sizes_around_a_vector_and_a_tile,
        a_sum_of_four_million_terms_keeps_fp32_accuracy,
        lbfgs_takes_those_steps_with_a_million_unknowns,
        one_element_in_a_million_decides_the_gradients_norm,
        the_dense_methods_solve_across_blocks,
        so_it_does_across_tiles_and_where_the_box_leaves_out_zero,
    };
    add_all(add_case(suite, "small", "small"), small, COUNT(small));
    tcase_add_loop_test(add_case(suite, "textbook", "small"),
                        lbfgs_takes_the_steps_of_the_two_loop_recursion, 0, COUNT(dtypes));
    tcase_add_test(add_case(suite, "host", "small"),
                   host_callbacks_give_the_bits_of_those_on_the_device);
    add_all(add_case(suite, "sizes", ""), others, COUNT(others));
    tcase_add_loop_test(add_case(suite, "large", "large"), ten_million_unknowns_converge_in_fp32, 0,
                        3);
}
