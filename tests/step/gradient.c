/* What happens to the gradient before a rule sees it: norms, clipping, skipping, scaling. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "support/fixture.h"

/* A lane adds up to 1,024 squares in fp32, and those of few bits all round the same way. */
#define LONG_SUM_ERROR 1e-5

#define ASSERT_NORM(opt, expected)                                                                 \
    ck_assert_double_eq_tol(stats_of(opt).grad_norm / (expected), 1, 1e-6)

START_TEST(the_loss_scale_comes_off_before_clipping)
{
    const single model = new_single("sgd lr=0.1 clip_norm=1 loss_scale=1024", NULL, 2);
    step_with(model, FLOATS(3072, 4096));
    ASSERT_ROLE(model.w, "param", FLOATS(-0.06F, -0.08F), 1e-8);
    ASSERT_NORM(model.opt, 5);
    ASSERT_ROLE(model.w, "grad", FLOATS(3072, 4096), 0);

    step_with(model, FLOATS(INFINITY, 0));
    ck_assert_double_eq(stats_of(model.opt).loss_scale, 1024);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_nonfinite_gradient_skips_the_whole_step)
{
    const char *const uses_of_the_norm[] = {"clip_norm=1", "skip_nonfinite=true", "skip_norm=9",
                                            "loss_scale=8", "loss_scale=dynamic"};
    const float bad[] = {INFINITY, -INFINITY, NAN};
    const single model = new_single("adam lr=0.1", FLOATS(1, 2), 2);
    for (size_t i = 0; i < COUNT(uses_of_the_norm); i++) {
        OK(talweg_configure(model.opt, NULL, "clip_norm=inf skip_norm=inf skip_nonfinite=false"));
        OK(talweg_configure(model.opt, NULL, uses_of_the_norm[i]));
        for (size_t k = 0; k < COUNT(bad); k++)
            step_with(model, FLOATS(bad[k], 1));
        ck_assert_int_eq(talweg_wait(model.opt), i == 0 ? TALWEG_NONFINITE : TALWEG_OK);
    }
    ASSERT_ROLE(model.w, "param", FLOATS(1, 2), 0);
    ASSERT_ROLE_IS(model.w, "exp_avg", 0, 0);
    ASSERT_ROLE_IS(model.w, "exp_avg_sq", 0, 0);
    ck_assert_uint_eq(steps_of(model.w), 0);
    const talweg_stats stats = stats_of(model.opt);
    ck_assert_uint_eq(stats.skipped, COUNT(uses_of_the_norm) * COUNT(bad));
    ck_assert_uint_eq(stats.step, 0);
    ck_assert_uint_eq(stats.held_back, 0);
    ck_assert(!isfinite(stats.grad_norm));
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_skipped_step_advances_no_count_schedule_or_average)
{
    const single model = new_single(
        "adam lr=0.1 skip_nonfinite=true ema=0.5 schedule=exponential gamma=0.5", NULL, 1);
    step_with(model, FLOATS(INFINITY));
    step_with(model, FLOATS(1));
    ASSERT_ROLE_IS(model.w, "param", -0.1, 1e-7);
    ASSERT_ROLE_IS(model.w, "average", -0.1, 1e-7);
    ck_assert_uint_eq(steps_of(model.w), 1);
    ck_assert_double_eq(stats_of(model.opt).lr, 0.1);

    step_with(model, FLOATS(NAN));
    step_with(model, FLOATS(1));
    ASSERT_ROLE_IS(model.w, "param", -0.15, 1e-7);
    ASSERT_ROLE_IS(model.w, "average", (-0.1 - 2 * 0.15) / 3, 1e-7);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(clipping_is_right_at_every_magnitude)
{
    const single model = new_single("sgd lr=1 clip_norm=1", NULL, 2);
    step_with(model, FLOATS(3e19F, 4e19F));
    ASSERT_ROLE(model.w, "param", FLOATS(-0.6F, -0.8F), 2e-7);
    ASSERT_NORM(model.opt, 5e19);

    /* At the top the norm is past fp32's range, and so is the factor for a small limit. */
    const float limits[] = {0x1p-120F, 1, 0x1p100F};
    for (int exponent = -126; exponent <= 123; exponent += 3)
        for (size_t i = 0; i < COUNT(limits); i++) {
            const double unit = ldexp(1, exponent), length = fmin(35 * unit, limits[i]);
            OK(talweg_set(model.opt, NULL, "clip_norm", limits[i]));
            fill_role(model.w, "param", 0);
            step_with(model, FLOATS(-21 * unit, 28 * unit));
            ASSERT_ROLE(model.w, "param", FLOATS(0.6 * length, -0.8 * length), 3e-7 * length);
            ASSERT_NORM(model.opt, 35 * unit);
        }
    OK(talweg_wait(model.opt));
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_gradient_of_zeros_is_clipped_as_any_other)
{
    const single model = new_single("sgd lr=1 clip_norm=1", FLOATS(1, 2), 2);
    step_with(model, FLOATS(0, 0));
    ck_assert_double_eq(stats_of(model.opt).grad_norm, 0);
    OK(talweg_wait(model.opt));
    ASSERT_ROLE(model.w, "param", FLOATS(1, 2), 0);
    ck_assert_uint_eq(steps_of(model.w), 1);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

static double fill_gradient(talweg_tensor *tensor, float scale, uint64_t *seed)
{
    const size_t count = role_size(tensor, "grad");
    float *values = random_floats(seed, count);
    for (size_t i = 0; i < count; i++)
        values[i] = copysignf(scale / 2, values[i]) + values[i] * (scale / 4);
    write_role(tensor, "grad", values);
    OK(talweg_read(tensor, "grad", values, count));
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)values[i] * values[i];
    free(values);
    return squares;
}

START_TEST(one_norm_covers_all_banks_and_groups)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0 clip_norm=1");
    OK(talweg_add_group(opt, "slow", "lr=0"));
    OK(talweg_add_group(opt, "adam", "adam lr=0"));
    OK(talweg_add_group(opt, "narrow", "param_dtype=bf16 grad_dtype=bf16"));
    talweg_tensor *tensors[] = {add_vector(opt, "a", 100003, NULL), add_vector(opt, "b", 0, NULL),
                                add_vector(opt, "c", 17, "slow"), add_vector(opt, "d", 999, "adam"),
                                NULL};
    OK(talweg_allocate(opt));
    tensors[4] = add_vector(opt, "late", 40001, "narrow");
    OK(talweg_allocate(opt));

    /* Squares that vanish, that overflow, whose sum alone overflows, and both ends at once. */
    const float scales[][2] = {{1, 1},           {3e-38F, 3e-38F}, {1e-20F, 1e-19F},
                               {1e-12F, 1e-11F}, {1e17F, 1e17F},   {FLT_MAX, FLT_MAX},
                               {1e-30F, 1e30F},  {1e30F, 1e-30F}};
    uint64_t seed = 1;
    for (size_t k = 0; k < COUNT(scales); k++) {
        double squares = 0;
        for (size_t i = 0; i < COUNT(tensors); i++)
            squares += fill_gradient(tensors[i], fmaxf(scales[k][i > 2], 8 * FLT_MIN), &seed);
        OK(talweg_step(opt));
        ck_assert_double_eq_tol(stats_of(opt).grad_norm / sqrt(squares), 1, LONG_SUM_ERROR);
    }
    OK(talweg_wait(opt));

    fill_role(tensors[4], "grad", NAN);
    OK(talweg_step(opt));
    for (size_t i = 0; i < COUNT(tensors); i++)
        ck_assert_uint_eq(steps_of(tensors[i]), COUNT(scales));
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_long_even_gradient_keeps_its_norm)
{
    const size_t count = (size_t)1 << 22;
    const single model = new_single("sgd skip_nonfinite=true", NULL, count);
    fill_role(model.w, "grad", 0.1F);
    OK(talweg_step(model.opt));
    ck_assert_double_eq_tol(stats_of(model.opt).grad_norm / (2048 * 0.1F), 1, LONG_SUM_ERROR);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(values_are_clipped_after_the_norm_and_before_decay)
{
    const single model =
        new_single("sgd lr=1 clip_norm=5 clip_value=3.5 weight_decay=1", FLOATS(10, 10), 2);
    step_with(model, FLOATS(30, -40));
    ASSERT_ROLE(model.w, "param", FLOATS(-3, 3.5F), 2e-6);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(value_clipping_does_not_hide_a_nan)
{
    const single model = new_single("sgd lr=1 clip_value=2", NULL, 3);
    step_with(model, FLOATS(NAN, -INFINITY, 1));
    REFUSED(talweg_wait(model.opt), TALWEG_NONFINITE, "1 element ");
    ASSERT_ROLE(model.w, "param", FLOATS(0, 2, -1), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_spike_is_skipped_on_its_unscaled_unclipped_norm)
{
    const single model =
        new_single("sgd lr=1 skip_norm=5 clip_norm=1 loss_scale=dynamic initial_scale=4", NULL, 2);
    step_with(model, FLOATS(12, 17));
    ASSERT_ROLE_IS(model.w, "param", 0, 0);
    ck_assert_double_eq(stats_of(model.opt).loss_scale, 4);
    step_with(model, FLOATS(12, 15.99F));
    ASSERT_ROLE(model.w, "param", FLOATS(-0.6F, -0.8F), 1e-3);
    ck_assert_uint_eq(stats_of(model.opt).skipped, 1);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

static float scale_on_device(talweg_view view)
{
    float scale;
    ck_assert_int_eq(clEnqueueReadBuffer(talweg_device_queue(test_device()), view.buffer, CL_TRUE,
                                         view.offset * sizeof scale, sizeof scale, &scale, 0, NULL,
                                         NULL),
                     CL_SUCCESS);
    return scale;
}

START_TEST(a_dynamic_scale_grows_after_a_streak_and_backs_off_at_once)
{
    const single model = new_single("sgd lr=1 loss_scale=dynamic growth_interval=3", NULL, 1);
    talweg_view view;
    OK(talweg_get_loss_scale_view(&view, model.opt));
    const float grads[] = {1, 1, INFINITY, 1, 1, 1, 1, 1, 1, NAN, NAN, 1};
    const float scales[] = {1, 1, 0.5F, 0.5F, 0.5F, 1, 1, 1, 2, 1, 0.5F, 0.5F};
    for (size_t i = 0; i < COUNT(grads); i++) {
        step_with(model, FLOATS(grads[i] * scale_on_device(view)));
        ck_assert_float_eq(scale_on_device(view), 65536 * scales[i]);
        ck_assert_double_eq(stats_of(model.opt).loss_scale, 65536 * scales[i]);
    }
    ASSERT_ROLE_IS(model.w, "param", -9, 0);

    OK(talweg_set(model.opt, NULL, "lr", 2));
    ck_assert_float_eq(scale_on_device(view), 32768);
    OK(talweg_set(model.opt, NULL, "loss_scale", 128));
    ck_assert_float_eq(scale_on_device(view), 128);
    OK(talweg_configure(model.opt, NULL, "loss_scale=off"));
    ck_assert_float_eq(scale_on_device(view), 1);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_dynamic_scale_stays_finite_and_above_zero)
{
    const single model = new_single("sgd lr=1 loss_scale=dynamic growth_interval=1", NULL, 1);
    const float forever[] = {0, NAN};
    for (size_t k = 0; k < COUNT(forever); k++) {
        fill_role(model.w, "grad", forever[k]);
        for (int i = 0; i < 300; i++)
            OK(talweg_step(model.opt));
        const double scale = stats_of(model.opt).loss_scale;
        ck_assert_double_eq(scale, k == 0 ? 0x1p60 : 0x1p-60);
        step_with(model, FLOATS(scale));
        ASSERT_ROLE_IS(model.w, "param", -1.0 - k, 0);
    }
    talweg_optimizer_destroy(model.opt);
}
END_TEST

static void accumulate(talweg_tensor *tensor, float grad)
{
    fill_role(tensor, "grad", read_first(tensor, "grad") + grad);
}

START_TEST(a_skipped_step_still_zeroes_the_gradient)
{
    const single model = new_single("sgd lr=1 zero_grad=true skip_nonfinite=true", NULL, 35);
    accumulate(model.w, 1);
    accumulate(model.w, INFINITY);
    OK(talweg_step(model.opt));
    ASSERT_ROLE_IS(model.w, "grad", 0, 0);
    accumulate(model.w, 2);
    OK(talweg_step(model.opt));
    ASSERT_ROLE_IS(model.w, "param", -2, 0);
    ASSERT_ROLE_IS(model.w, "grad", 0, 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(zero_grad_clears_every_tensor_and_takes_no_step)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1");
    OK(talweg_add_group(opt, "adam", "adam"));
    talweg_tensor *tensors[] = {add_vector(opt, "a", 33, NULL), add_vector(opt, "b", 5, NULL),
                                add_vector(opt, "c", 1, "adam")};
    OK(talweg_allocate(opt));
    OK(talweg_freeze(tensors[1], true));
    for (size_t i = 0; i < COUNT(tensors); i++)
        fill_role(tensors[i], "grad", NAN);
    OK(talweg_zero_grad(opt));
    for (size_t i = 0; i < COUNT(tensors); i++) {
        ASSERT_ROLE_IS(tensors[i], "grad", 0, 0);
        ck_assert_uint_eq(steps_of(tensors[i]), 0);
    }
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(micro_batches_decay_once)
{
    const single model = new_single("adamw lr=0.1 weight_decay=0.1 micro_batches=3", FLOATS(1), 1);
    for (int i = 0; i < 3; i++)
        accumulate(model.w, 0);
    OK(talweg_step(model.opt));
    ASSERT_ROLE_IS(model.w, "param", 0.99, 1e-7);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(micro_batches_are_averaged_before_any_limit)
{
    const single model = new_single("sgd lr=1 micro_batches=4 clip_value=3.5", NULL, 2);
    step_with(model, FLOATS(12, 16));
    ASSERT_ROLE(model.w, "param", FLOATS(-3, -3.5F), 0);
    OK(talweg_configure(model.opt, NULL, "micro_batches=2 clip_value=inf clip_norm=6"));
    step_with(model, FLOATS(6, 8));
    ASSERT_ROLE(model.w, "param", FLOATS(-6, -7.5F), 0);
    ASSERT_NORM(model.opt, 5);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_test(small, the_loss_scale_comes_off_before_clipping);
    tcase_add_test(small, a_skipped_step_advances_no_count_schedule_or_average);
    tcase_add_test(small, a_skipped_step_still_zeroes_the_gradient);
    tcase_add_test(small, zero_grad_clears_every_tensor_and_takes_no_step);

    TCase *norms = add_case(suite, "norms", "");
    tcase_add_test(norms, clipping_is_right_at_every_magnitude);
    tcase_add_test(norms, a_gradient_of_zeros_is_clipped_as_any_other);
    tcase_add_test(norms, one_norm_covers_all_banks_and_groups);
    tcase_add_test(norms, a_long_even_gradient_keeps_its_norm);
    tcase_add_test(norms, values_are_clipped_after_the_norm_and_before_decay);
    tcase_add_test(norms, value_clipping_does_not_hide_a_nan);

    TCase *scaling = add_case(suite, "scaling", "");
    tcase_add_test(scaling, a_nonfinite_gradient_skips_the_whole_step);
    tcase_add_test(scaling, a_spike_is_skipped_on_its_unscaled_unclipped_norm);
    tcase_add_test(scaling, a_dynamic_scale_grows_after_a_streak_and_backs_off_at_once);
    tcase_add_test(scaling, a_dynamic_scale_stays_finite_and_above_zero);
    tcase_add_test(scaling, micro_batches_decay_once);
    tcase_add_test(scaling, micro_batches_are_averaged_before_any_limit);
}
