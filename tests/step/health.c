/* A run that has stopped learning says so. */
#include <math.h>
#include <stdio.h>

#include "support/fixture.h"

/* Of its two tensors, the second has a NaN in its gradient. */
static single new_spoiled(const char *spec)
{
    talweg_optimizer *opt = new_optimizer(spec);
    add_vector(opt, "sound", 3, NULL);
    talweg_tensor *spoiled = add_vector(opt, "spoiled", 3, NULL);
    add_vector(opt, "last", 3, NULL);
    OK(talweg_allocate(opt));
    write_role(spoiled, "grad", FLOATS(1, NAN, 1));
    return (single){opt, spoiled};
}

static void take_quiet_steps(talweg_optimizer *opt, int count)
{
    for (int i = 0; i < count; i++)
        OK(talweg_step(opt));
    OK(talweg_wait(opt));
}

START_TEST(a_nan_under_clip_norm_is_reported_at_once_by_name)
{
    const single model = new_spoiled("adamw clip_norm=1");
    for (int step = 0; step < 2; step++) {
        OK(talweg_step(model.opt));
        REFUSED(talweg_wait(model.opt), TALWEG_NONFINITE,
                "skipped 1 step: the gradient of tensor \"spoiled\"");
        OK(talweg_wait(model.opt));
    }
    fill_role(model.w, "grad", 1);
    take_quiet_steps(model.opt, 1);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(skipping_that_was_asked_for_is_quiet_until_a_hundred_in_a_row)
{
    static const char *const specs[] = {"adamw skip_nonfinite=true clip_norm=1",
                                        "adamw loss_scale=dynamic", "adamw loss_scale=8",
                                        "adamw skip_norm=1"};
    const single model = new_spoiled(specs[_i]);
    take_quiet_steps(model.opt, 99);
    step_with(model, FLOATS(0, 0, 0));
    write_role(model.w, "grad", _i == 3 ? FLOATS(2, 2, 2) : FLOATS(INFINITY, 0, 0));
    take_quiet_steps(model.opt, 99);
    OK(talweg_step(model.opt));
    REFUSED(talweg_wait(model.opt), TALWEG_STALLED, _i == 3 ? "above skip_norm" : "\"spoiled\"");
    take_quiet_steps(model.opt, 1);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(a_caller_that_never_waits_hears_within_a_thousand_steps)
{
    static const char *const specs[] = {"adamw", "adamw clip_norm=1", "adamw skip_nonfinite=true",
                                        "adamw schedule=linear total_steps=401"};
    const single model = new_spoiled(specs[_i]);
    fill_role(model.w, "grad", 1);
    for (int step = 0; step < 401; step++)
        OK(talweg_step(model.opt));
    fill_role(model.w, "grad", _i == 3 ? 1 : NAN);
    talweg_status status = TALWEG_OK;
    uint64_t steps = 0;
    for (; steps < 1000 && status == TALWEG_OK; steps++)
        status = talweg_step(model.opt);
    REFUSED(status, _i < 2 ? TALWEG_NONFINITE : TALWEG_STALLED, _i == 3 ? "default" : "spoiled");
    const talweg_stats stats = stats_of(model.opt);
    ck_assert_uint_eq(stats.step + stats.skipped, 401 + steps);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(what_nobody_has_heard_is_reported_at_the_end)
{
    const single model = new_spoiled("adamw");
    OK(talweg_step(model.opt));
    REFUSED(talweg_optimizer_destroy(model.opt), TALWEG_NONFINITE, "\"spoiled\"");
}
END_TEST

START_TEST(the_queue_is_bounded)
{
    const single model = new_single("adamw", NULL, 1 << 16);
    cl_event first;
    OK(talweg_step_after(model.opt, 0, NULL, &first));
    for (int step = 1; step < 800; step++)
        talweg_step(model.opt);
    cl_int state;
    CL_OK(clGetEventInfo(first, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL));
    ck_assert_int_eq(state, CL_COMPLETE);
    clReleaseEvent(first);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(steps_past_a_schedule_that_ends_at_zero_are_reported_once)
{
    const single model = new_single("adamw schedule=cosine total_steps=10", NULL, 3);
    take_quiet_steps(model.opt, 109);
    OK(talweg_step(model.opt));
    REFUSED(talweg_wait(model.opt), TALWEG_STALLED, "raise total_steps");
    take_quiet_steps(model.opt, 200);

    OK(talweg_set(model.opt, NULL, "total_steps", 320));
    take_quiet_steps(model.opt, 109);
    OK(talweg_step(model.opt));
    REFUSED(talweg_wait(model.opt), TALWEG_STALLED, "raise total_steps");
    OK(talweg_set(model.opt, NULL, "end_factor", 0.1));
    take_quiet_steps(model.opt, 200);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(a_limit_of_zero_is_refused_and_off_is_accepted)
{
    static const char *const keys[] = {"clip_norm", "clip_value", "skip_norm"};
    char text[64];
    snprintf(text, sizeof text, "sgd lr=1 %s=0", keys[_i]);
    talweg_optimizer *opt;
    REFUSED(talweg_optimizer_create(&opt, test_device(), text), TALWEG_INVALID, "or off");

    snprintf(text, sizeof text, "sgd lr=1 %s=0.5", keys[_i]);
    const single model = new_single(text, NULL, 1);
    REFUSED(talweg_set(model.opt, NULL, keys[_i], 0), TALWEG_INVALID, "or off");
    snprintf(text, sizeof text, "%s=off", keys[_i]);
    OK(talweg_configure(model.opt, NULL, text));
    step_with(model, FLOATS(3));
    ASSERT_ROLE_IS(model.w, "param", -3, 0);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(an_option_takes_effect_or_is_refused)
{
    talweg_optimizer *opt;
    REFUSED(talweg_optimizer_create(&opt, test_device(), "rprop warmup_steps=9"), TALWEG_INVALID,
            "sizes its own steps");
    const single model = new_single("adagrad lr=1", NULL, 1);
    OK(talweg_set(model.opt, NULL, "initial_accumulator_value", 3));
    step_with(model, FLOATS(1));
    ASSERT_ROLE_IS(model.w, "param", -0.5, 1e-7);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(weights_that_are_no_numbers_are_not_exported)
{
    const single model = new_single("sgd", FLOATS(1, NAN), 2);
    REFUSED(talweg_export(model.opt, "nan.safetensors"), TALWEG_NONFINITE,
            "element 1 of tensor \"w\"");
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_test(small, a_nan_under_clip_norm_is_reported_at_once_by_name);
    TCase *tests = add_case(suite, "health", NULL);
    tcase_add_loop_test(tests, skipping_that_was_asked_for_is_quiet_until_a_hundred_in_a_row, 0, 4);
    tcase_add_loop_test(tests, a_caller_that_never_waits_hears_within_a_thousand_steps, 0, 4);
    tcase_add_test(tests, what_nobody_has_heard_is_reported_at_the_end);
    tcase_add_test(tests, the_queue_is_bounded);
    tcase_add_test(tests, an_option_takes_effect_or_is_refused);
    tcase_add_test(tests, weights_that_are_no_numbers_are_not_exported);
    tcase_add_test(tests, steps_past_a_schedule_that_ends_at_zero_are_reported_once);
    tcase_add_loop_test(tests, a_limit_of_zero_is_refused_and_off_is_accepted, 0, 3);
}
