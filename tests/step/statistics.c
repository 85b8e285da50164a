/* Statistics: what they say, and that asking for them does not wait. */
#include <math.h>

#include "support/fixture.h"

START_TEST(before_any_step_they_show_the_first_rate_and_no_norm)
{
    const single model = new_single("sgd lr=1 warmup_steps=4 loss_scale=dynamic", NULL, 1);
    ck_assert(!talweg_stats_ready(model.opt));
    const talweg_stats stats = stats_of(model.opt);
    ck_assert_uint_eq(stats.step + stats.skipped + stats.held_back, 0);
    ck_assert_double_eq(stats.lr, 0.25);
    ck_assert_double_nan(stats.grad_norm);
    ck_assert_double_eq(stats.loss_scale, 65536);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_step_that_measures_no_norm_reports_none)
{
    const single model = new_single("sgd lr=1 skip_nonfinite=true", NULL, 2);
    step_with(model, FLOATS(NAN, 4));
    OK(talweg_set(model.opt, NULL, "skip_nonfinite", false));
    step_with(model, FLOATS(3, 4));
    ASSERT_ROLE(model.w, "param", FLOATS(-3, -4), 0);
    const talweg_stats stats = stats_of(model.opt);
    ck_assert_double_nan(stats.grad_norm);
    ck_assert_uint_eq(stats.step, 1);
    ck_assert_uint_eq(stats.skipped, 1);
    ck_assert_double_eq(stats.loss_scale, 1);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(elements_held_back_are_counted_over_the_whole_run)
{
    const single model = new_single("adam", NULL, 37);
    fill_role(model.w, "grad", NAN);
    OK(talweg_step(model.opt));
    REFUSED(talweg_wait(model.opt), TALWEG_NONFINITE, "37 elements");
    OK(talweg_wait(model.opt));
    /* Finite, but its square is not. */
    step_with(model, (float[37]){[36] = 1e30F});
    REFUSED(talweg_wait(model.opt), TALWEG_NONFINITE, "1 element ");
    ck_assert_uint_eq(stats_of(model.opt).held_back, 38);
    ASSERT_ROLE_IS(model.w, "exp_avg", 0, 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_snapshot_shows_the_moment_of_its_request)
{
    const single model = new_single("sgd lr=1 clip_norm=9", NULL, 2);
    step_with(model, FLOATS(3, 4));
    OK(talweg_stats_request(model.opt));
    OK(talweg_configure(model.opt, NULL, "lr=2 warmup_steps=8"));
    OK(talweg_add_group(model.opt, "new", "lr=4"));
    step_with(model, FLOATS(6, 8));

    talweg_stats stats = stats_of(model.opt);
    ck_assert_uint_eq(stats.step, 1);
    ck_assert_double_eq(stats.lr, 1);
    ck_assert_double_eq_tol(stats.grad_norm, 5, 1e-6);
    OK(talweg_stats_read(&stats, model.opt, "new"));
    ck_assert_uint_eq(stats.step, 2);
    ck_assert_double_eq(stats.lr, 1);
    ck_assert_double_eq_tol(stats.grad_norm, 10, 1e-6);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

/* Holds the next step, and all behind it, until the event is completed. */
static cl_event step_behind_a_gate(talweg_optimizer *opt)
{
    cl_event gate = clCreateUserEvent(talweg_device_context(test_device()), NULL);
    OK(talweg_step_after(opt, 1, &gate, NULL));
    return gate;
}

static void open_gate(cl_event gate)
{
    ck_assert_int_eq(clSetUserEventStatus(gate, CL_COMPLETE), CL_SUCCESS);
    clReleaseEvent(gate);
}

START_TEST(a_request_waits_for_nothing_and_a_read_for_no_later_work)
{
    const single model = new_single("sgd clip_norm=1", NULL, 2);
    cl_event first = step_behind_a_gate(model.opt);
    OK(talweg_stats_request(model.opt));
    ck_assert(!talweg_stats_ready(model.opt));
    cl_event second = step_behind_a_gate(model.opt);
    open_gate(first);
    ck_assert_uint_eq(stats_of(model.opt).step, 1);

    OK(talweg_stats_request(model.opt));
    open_gate(second);
    OK(talweg_wait(model.opt));
    ck_assert(talweg_stats_ready(model.opt));
    ck_assert_uint_eq(stats_of(model.opt).step, 2);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_test(small, elements_held_back_are_counted_over_the_whole_run);
    tcase_add_test(small, a_snapshot_shows_the_moment_of_its_request);

    TCase *reports = add_case(suite, "reports", "");
    tcase_add_test(reports, before_any_step_they_show_the_first_rate_and_no_norm);
    tcase_add_test(reports, a_step_that_measures_no_norm_reports_none);
    tcase_add_test(reports, a_request_waits_for_nothing_and_a_read_for_no_later_work);
}
