/* The host's work follows the job: ten times the job costs about ten times the work. The library is
 * compiled to count its basic blocks, which unlike a clock gives the same figure every time. */
#include <stdio.h>

#include "support/fixture.h"

static long blocks;

void __sanitizer_cov_trace_pc(void);
void __sanitizer_cov_trace_pc(void)
{
    blocks++;
}

static talweg_optimizer *add_groups(int count)
{
    talweg_optimizer *opt = new_optimizer("adamw");
    for (int i = 0; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        OK(talweg_add_group(opt, name, "lr=0.1"));
        add_vector(opt, name, 1, name);
    }
    return opt;
}

static long create_groups(int count)
{
    blocks = 0;
    talweg_optimizer *opt = add_groups(count);
    OK(talweg_allocate(opt));
    OK(talweg_optimizer_destroy(opt));
    return blocks;
}

static long set_each_rate(int count)
{
    talweg_optimizer *opt = add_groups(count);
    OK(talweg_allocate(opt));
    OK(talweg_step(opt));
    blocks = 0;
    for (int i = 1; i <= count; i++) {
        OK(talweg_set(opt, talweg_group_at(opt, i), "lr", 0.5));
        OK(talweg_step(opt));
    }
    const long counted = blocks;
    OK(talweg_optimizer_destroy(opt));
    return counted;
}

/* Each new loss scale is an upload, as each new rate is at the step after it. */
static long upload_to_a_device_that_lags(int count)
{
    const single model = new_single("adamw loss_scale=1", NULL, 1);
    cl_event gate = clCreateUserEvent(talweg_device_context(test_device()), NULL);
    OK(talweg_step_after(model.opt, 1, &gate, NULL));
    blocks = 0;
    for (int i = 0; i < 20 * count; i++)
        talweg_set(model.opt, NULL, "loss_scale", 2 + i);
    const long counted = blocks;
    CL_OK(clSetUserEventStatus(gate, CL_COMPLETE));
    ck_assert_double_eq(stats_of(model.opt).loss_scale, 1 + 20 * count);
    clReleaseEvent(gate);
    OK(talweg_optimizer_destroy(model.opt));
    return counted;
}

static long (*const jobs[])(int) = {create_groups, set_each_rate, upload_to_a_device_that_lags};

START_TEST(ten_times_the_job_is_at_most_eleven_times_the_work)
{
    const long small = jobs[_i](100), large = jobs[_i](1000);
    ck_assert_int_gt(small, 0);
    ck_assert_int_le(large, 11 * small);
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_loop_test(add_case(suite, "cost", NULL),
                        ten_times_the_job_is_at_most_eleven_times_the_work, 0, COUNT(jobs));
}
