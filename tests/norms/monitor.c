/* monitor=true, against norms that the tests work out in double from what they read. */
#include <math.h>
#include <stdlib.h>

#include "rows/table.h"

/* The error of a sum of squares in fp32. */
#define ROUNDING 1e-5

static talweg_tensor_stats stats_at(talweg_optimizer *opt, size_t index)
{
    talweg_tensor_stats all[8];
    size_t count = 0;
    while (talweg_tensor_at(opt, count))
        count++;
    OK(talweg_tensor_stats_read(all, opt, count));
    return all[index];
}

#define ASSERT_NORMS(stats, gradient, weights, update)                                             \
    do {                                                                                           \
        const talweg_tensor_stats actual = stats;                                                  \
        ck_assert_double_le(fabs(actual.grad_norm - (gradient)), ROUNDING *(gradient));            \
        ck_assert_double_le(fabs(actual.weight_norm - (weights)), ROUNDING *(weights));            \
        ck_assert_double_le(fabs(actual.update_norm - (update)), ROUNDING *(update));              \
    } while (0)

static void assert_sat_out(talweg_tensor_stats stats)
{
    ck_assert(stats.grad_norm == 0 && isnan(stats.weight_norm) && stats.update_norm == 0);
}

/* A NULL `other` is 0. */
static double distance(const float *values, const float *other, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += pow((double)values[i] - (other ? other[i] : 0), 2);
    return sqrt(sum);
}

static talweg_optimizer *new_model(const char *spec, bool monitors)
{
    talweg_optimizer *opt = new_optimizer(spec);
    OK(talweg_set(opt, NULL, "monitor", monitors));
    add_table(opt, "several tiles", 17, 1013, NULL);
    add_table(opt, "ragged", 3, 7, NULL);
    OK(talweg_allocate(opt));
    return opt;
}

static const char *weights_role(const char *spec)
{
    return strstr(spec, "param_dtype") ? "master" : "param";
}

static void write_random(talweg_tensor *tensor, const char *role, uint64_t seed)
{
    float *values = random_floats(&seed, role_size(tensor, role));
    write_role(tensor, role, values);
    free(values);
}

static void check_norms_of(const char *spec)
{
    talweg_optimizer *opt = new_model(spec, true), *twin = new_model(spec, false);
    float *before[2];
    for (int step = 0; step < 2; step++) {
        for (size_t i = 0; i < 4; i++) {
            talweg_tensor *tensor = talweg_tensor_at(i < 2 ? opt : twin, i % 2);
            if (step == 0)
                write_random(tensor, "param", 9);
            write_random(tensor, "grad", step);
            if (step == 1 && i < 2)
                before[i] = read_role(tensor, weights_role(spec));
        }
        OK(talweg_step(opt));
        OK(talweg_step(twin));
    }
    for (size_t i = 0; i < 2; i++) {
        talweg_tensor *tensor = talweg_tensor_at(opt, i);
        const size_t count = role_size(tensor, "param");
        float *grad = read_role(tensor, "grad"), *after = read_role(tensor, weights_role(spec));
        ck_assert_double_gt(distance(after, before[i], count), 0);
        ASSERT_NORMS(stats_at(opt, i), distance(grad, NULL, count), distance(after, NULL, count),
                     distance(after, before[i], count));
        ASSERT_ROLE(talweg_tensor_at(twin, i), weights_role(spec), after, 0);
        free(grad);
        free(after);
        free(before[i]);
    }
    OK(talweg_optimizer_destroy(opt));
    OK(talweg_optimizer_destroy(twin));
}

static const char *const specs[] = {
    "sgd",
    "adamw param_dtype=bf16 grad_dtype=bf16 state_dtype=q8",
    "muon",
    "prodigy d0=0.01",
    "adamw param_dtype=f16 state_dtype=q4 clip_norm=1 ema=0.9",
    "sgd momentum=0.9 lookahead=momentum weight_decay=0.1 clip_value=0.5",
    "lamb",
    "soap",
    "adafactor",
    "schedule_free_adamw",
};

START_TEST(the_norms_are_those_of_the_last_step_which_they_do_not_change)
{
    check_norms_of(specs[_i]);
}
END_TEST

START_TEST(a_matrix_that_begins_within_a_tile_adds_to_its_norms)
{
    const size_t shape[] = {5, 96, 9001};
    talweg_optimizer *opt = new_optimizer("muon monitor=true matrices=stack ns_steps=0 lr=0");
    talweg_tensor *stack;
    OK(talweg_add_tensor(&stack, opt, "stack", 3, shape, NULL));
    OK(talweg_allocate(opt));
    fill_role(stack, "param", 1);
    fill_role(stack, "grad", 2);
    OK(talweg_step(opt));
    const double root = sqrt((double)role_size(stack, "param"));
    ASSERT_NORMS(stats_at(opt, 0), 2 * root, root, 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(the_gradient_is_unscaled_and_not_yet_clipped)
{
    const single model =
        new_single("sgd lr=1 monitor=true loss_scale=dynamic initial_scale=8 growth_interval=1 "
                   "micro_batches=2 clip_norm=1 zero_grad=true",
                   NULL, 2);
    step_with(model, FLOATS(48, 64));
    ASSERT_NORMS(stats_at(model.opt, 0), 5, 1, 1);
    OK(talweg_configure(model.opt, NULL, "loss_scale=off clip_norm=off"));
    OK(talweg_set_grad_scale(model.opt, 4));
    step_with(model, FLOATS(48, 64));
    ASSERT_NORMS(stats_at(model.opt, 0), 10, 11, 10);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_gradient_that_is_not_finite_shows_in_its_own_tensor)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1 monitor=true zero_grad=true");
    talweg_tensor *good = add_vector(opt, "good", 2, NULL), *bad = add_vector(opt, "bad", 33, NULL);
    OK(talweg_allocate(opt));
    for (int skips = 0; skips < 2; skips++) {
        OK(talweg_set(opt, NULL, "skip_nonfinite", skips));
        write_role(good, "grad", FLOATS(3, 4));
        write_role(bad, "grad", (float[33]){NAN, 6, [20] = 8});
        OK(talweg_step(opt));
        ASSERT_NORMS(stats_at(opt, 0), 5, 5, skips ? 0 : 5);
        ck_assert_double_nan(stats_at(opt, 1).grad_norm);
        ck_assert_double_eq_tol(stats_at(opt, 1).weight_norm, 10, ROUNDING);
        ck_assert_double_eq_tol(stats_at(opt, 1).update_norm, skips ? 0 : 10, ROUNDING);
        ASSERT_ROLE_IS(bad, "grad", 0, 0);
    }
    REFUSED(talweg_optimizer_destroy(opt), TALWEG_NONFINITE, "1 element ");
}
END_TEST

static void step_alone(talweg_tensor *tensor, const float *grad)
{
    write_role(tensor, "grad", grad);
    OK(talweg_step_tensor(tensor));
}

START_TEST(only_the_tensors_of_the_last_step_have_norms)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1 monitor=true");
    talweg_tensor *a = add_vector(opt, "a", 2, NULL), *b = add_vector(opt, "b", 2, NULL);
    OK(talweg_freeze(add_vector(opt, "frozen", 2, NULL), true));
    OK(talweg_allocate(opt));
    assert_sat_out(stats_at(opt, 0));
    write_role(b, "grad", FLOATS(3, 4));
    OK(talweg_step(opt));
    OK(talweg_sit_out(a));
    OK(talweg_step(opt));
    assert_sat_out(stats_at(opt, 0));
    ASSERT_NORMS(stats_at(opt, 1), 5, 10, 5);
    assert_sat_out(stats_at(opt, 2));

    OK(talweg_step_begin(opt));
    step_alone(a, FLOATS(6, 8));
    REFUSED(talweg_tensor_stats_request(opt), TALWEG_INVALID, "while a step is under way");
    OK(talweg_step_pause(opt));
    assert_sat_out(stats_at(opt, 1));
    OK(talweg_step_resume(opt));
    step_alone(b, FLOATS(3, 4));
    OK(talweg_step_end(opt));

    OK(talweg_remove_tensors(&b, 1));
    add_vector(opt, "late", 2, NULL);
    ASSERT_NORMS(stats_at(opt, 0), 10, 10, 10);
    assert_sat_out(stats_at(opt, 2));
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(norms_outlast_a_move_and_an_ascent)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1 monitor=true adaptive_clip=9");
    talweg_tensor *gone = add_vector(opt, "gone", 2, NULL);
    const single model = {opt, add_vector(opt, "w", 2, NULL)};
    OK(talweg_allocate(opt));
    OK(talweg_set_clip_average(model.w, 5, 9));
    step_with(model, FLOATS(3, 4));
    OK(talweg_remove_tensors(&gone, 1));
    ASSERT_NORMS(stats_at(opt, 0), 5, 5, 5);
    step_with(model, FLOATS(6, 8));
    write_role(model.w, "grad", FLOATS(1, 0));
    OK(talweg_ascend(opt, 1));
    ASSERT_NORMS(stats_at(opt, 0), 10, 15, 10);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_request_does_not_wait_and_shows_its_own_moment)
{
    const single model = new_single("sgd lr=1", NULL, 2);
    talweg_tensor_stats stats;
    REFUSED(talweg_tensor_stats_read(&stats, model.opt, 1), TALWEG_INVALID, "monitor=true");
    OK(talweg_set(model.opt, NULL, "monitor", true));
    REFUSED(talweg_tensor_stats_read(&stats, model.opt, 2), TALWEG_INVALID, "has 1 tensors");
    write_role(model.w, "grad", FLOATS(3, 4));
    cl_event gate = clCreateUserEvent(talweg_device_context(test_device()), NULL);
    OK(talweg_step_after(model.opt, 1, &gate, NULL));
    OK(talweg_tensor_stats_request(model.opt));
    OK(talweg_step(model.opt));
    ck_assert(!talweg_tensor_stats_ready(model.opt));
    CL_OK(clSetUserEventStatus(gate, CL_COMPLETE));
    clReleaseEvent(gate);
    OK(talweg_wait(model.opt));
    ck_assert(talweg_tensor_stats_ready(model.opt));
    ASSERT_NORMS(stats_at(model.opt, 0), 5, 5, 5);
    ASSERT_NORMS(stats_at(model.opt, 0), 5, 10, 5);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(masked_rows_stay_out)
{
    const single model = new_table("sgd lr=1 monitor=true row_mask=true", 3, 1);
    fill_role(model.w, "param", 6);
    write_role(model.w, "row_mask", FLOATS(1, 0, 1));
    step_with(model, FLOATS(6, NAN, 8));
    ASSERT_NORMS(stats_at(model.opt, 0), 10, 2, 10);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(sparse_norms_are_of_the_summed_rows)
{
    enum {
        MANY = 5000 /* entries, which take the tiles that the second table had */
    };
    talweg_optimizer *opt = new_optimizer("sgd lr=1 monitor=true sparse=true zero_grad=true");
    talweg_tensor *first = add_table(opt, "first", 4, 1, NULL);
    talweg_tensor *second = add_table(opt, "second", 4, 1, NULL);
    OK(talweg_allocate(opt));
    fill_role(second, "param", 3);
    OK(talweg_step_begin(opt));
    give_rows(second, ROWS(3, 1, 3), FLOATS(1, 4, 2), 3);
    OK(talweg_step_tensor(second));
    static const int32_t zeros[MANY];
    static const float values[MANY] = {1, [MANY - 1] = 6};
    give_rows(first, zeros, values, MANY);
    OK(talweg_step_tensor(first));
    OK(talweg_step_end(opt));
    ASSERT_NORMS(stats_at(opt, 0), 7, 7, 7);
    ASSERT_NORMS(stats_at(opt, 1), 5, 1, 5);

    OK(talweg_set(opt, NULL, "skip_norm", 1));
    give_rows(second, ROWS(0, 0), FLOATS(1, 1), 2);
    OK(talweg_step(opt));
    ASSERT_NORMS(stats_at(opt, 1), 2, 3, 0);
    ASSERT_ROLE_IS(second, "grad", 0, 0);
    OK(talweg_optimizer_destroy(opt));
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_test(small, a_gradient_that_is_not_finite_shows_in_its_own_tensor);
    tcase_add_test(small, only_the_tensors_of_the_last_step_have_norms);

    TCase *usual = add_case(suite, "usual", "");
    tcase_add_loop_test(usual, the_norms_are_those_of_the_last_step_which_they_do_not_change, 0, 1);
    tcase_add_test(usual, the_gradient_is_unscaled_and_not_yet_clipped);
    tcase_add_test(usual, norms_outlast_a_move_and_an_ascent);
    tcase_add_test(usual, a_request_does_not_wait_and_shows_its_own_moment);
    tcase_add_test(usual, sparse_norms_are_of_the_summed_rows);
    tcase_add_test(usual, a_matrix_that_begins_within_a_tile_adds_to_its_norms);
    tcase_add_test(usual, masked_rows_stay_out);

    TCase *large = add_case(suite, "large", "large");
    tcase_add_loop_test(large, the_norms_are_those_of_the_last_step_which_they_do_not_change, 1,
                        COUNT(specs));
}
