/* What a step asks of the driver and the heap, counted from outside. */
#include <stdio.h>
#include <stdlib.h>

#include <talweg/host.h>

#include "layer/heap.h"
#include "layer/layer.h"
#include "support/fixture.h"

enum {
    TENSORS = 1000,
    GROUPS = 50,
    STEPS = 10
};

/* Everything that was counted since the last check, apart from calls that do no work. */
#define ASSERT_CALLS(...) assert_calls((layer_counts){__VA_ARGS__}, __LINE__)

static void describe(char *out, size_t size, layer_counts calls)
{
    snprintf(out, size,
             "%ld launches, %ld allocations, %ld compiles, %ld reads, %ld writes, %ld copies, "
             "%ld waits",
             calls.launches, calls.allocations, calls.compiles, calls.reads, calls.writes,
             calls.copies, calls.waits);
}

static void assert_calls(layer_counts expected, int line)
{
    char made[256], wanted[256];
    describe(made, sizeof made, layer_take_counts());
    describe(wanted, sizeof wanted, expected);
    ck_assert_msg(strcmp(made, wanted) == 0, "line %d: %s, not %s", line, made, wanted);
}

/* The groups take turns with `even` and `odd`. */
static talweg_optimizer *new_model(const char *spec, const char *even, const char *odd)
{
    talweg_optimizer *opt = new_optimizer(spec);
    char name[16];
    for (size_t i = 0; i < TENSORS; i++) {
        snprintf(name, sizeof name, "%zu", i);
        if (i < GROUPS)
            OK(talweg_add_group(opt, name, i % 2 ? odd : even));
        add_vector(opt, name, 1 + i % 97, talweg_group_at(opt, 1 + i % GROUPS));
    }
    return opt;
}

/* Even the first step only has tables to send. */
static void start(talweg_optimizer *opt)
{
    OK(talweg_allocate(opt));
    layer_take_counts();
    OK(talweg_step(opt));
    const layer_counts first = layer_take_counts();
    ck_assert_int_eq(first.allocations + first.compiles + first.reads + first.waits, 0);
}

static void assert_steady(talweg_optimizer *opt, long launches)
{
    heap_take_count();
    for (int i = 0; i < STEPS; i++)
        talweg_step(opt);
    const long allocations = heap_take_count();
    ck_assert_int_eq(allocations, 0);
    ASSERT_CALLS(.launches = launches * STEPS);
    ck_assert_uint_eq(steps_of(talweg_tensor_at(opt, 0)), 1 + STEPS);
    ck_assert_uint_eq(steps_of(talweg_tensor_at(opt, TENSORS - 1)), 1 + STEPS);
}

START_TEST(a_step_over_a_thousand_tensors_in_fifty_groups_is_one_launch_and_nothing_else)
{
    talweg_optimizer *opt = new_model("adamw zero_grad=true", "adam lr=0.1 clip_value=1",
                                      "schedule=cosine total_steps=100 l1=0.1 lower_bound=0");
    start(opt);
    assert_steady(opt, 1);
    talweg_optimizer_destroy(opt);
}
END_TEST

/* Launches that only a GPU makes, to spread a long sum over its work-groups. */
static long on_gpu(long launches)
{
    return strncmp(talweg_device_tuning(test_device()), "gpu", 3) == 0 ? launches : 0;
}

/* On PoCL's CPU, the host reaches our buffers without a command while no kernel is to run. */
static long transfers(long count)
{
    cl_device_id id = talweg_device_id(test_device());
    char version[256];
    cl_device_type type;
    CL_OK(clGetDeviceInfo(id, CL_DEVICE_VERSION, sizeof version, version, NULL));
    CL_OK(clGetDeviceInfo(id, CL_DEVICE_TYPE, sizeof type, &type, NULL));
    return strstr(version, "PoCL") && type & CL_DEVICE_TYPE_CPU ? on_gpu(count) : count;
}

START_TEST(tensors_that_come_one_at_a_time_fill_spare_room)
{
    talweg_optimizer *opt = new_optimizer("adamw");
    long banks = 0;
    for (size_t i = 0; i < TENSORS; i++) {
        char name[16];
        snprintf(name, sizeof name, "%zu", i);
        add_vector(opt, name, 100, NULL);
        layer_take_counts();
        OK(talweg_allocate(opt));
        const layer_counts calls = layer_take_counts();
        banks += calls.allocations > 0;
        if (calls.allocations == 0) /* its tiles and its progress */
            ck_assert(calls.writes == transfers(2) &&
                      calls.launches + calls.compiles + calls.copies == 0);
    }
    ck_assert_int_eq(banks, 7); /* of 1, 1, 7, 28, 112, 448 and the rest */
    start(opt);
    assert_steady(opt, banks);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_norm_makes_it_two_launches_a_bank_and_one_more)
{
    talweg_optimizer *opt = new_model("adam clip_norm=1 loss_scale=dynamic", "", _i ? "sgd" : "");
    start(opt);
    assert_steady(opt, (_i ? 5 : 3) + on_gpu(2));
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(norms_and_factors_cost_the_same_launches_for_any_number_of_tensors)
{
    static const struct {
        const char *spec;
        long launches, rounds;
    } rules[] = {{"lamb", 3}, {"lars", 3}, {"adafactor", 5, 2}};
    talweg_optimizer *opt = new_optimizer(rules[_i].spec);
    for (size_t i = 0; i < TENSORS; i++) {
        char name[16];
        snprintf(name, sizeof name, "%zu", i);
        OK(talweg_add_tensor(NULL, opt, name, 2, (size_t[]){1 + i % 7, 1 + i % 97}, NULL));
    }
    start(opt);
    assert_steady(opt, rules[_i].launches + on_gpu(rules[_i].rounds));
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(tensors_in_one_buffer_take_one_launch)
{
    static const float zeros[TENSORS * 100];
    talweg_optimizer *opt = new_model("sgd momentum=0.9", "", "");
    cl_mem buffer = new_buffer(zeros, sizeof zeros);
    for (size_t i = 0; i < TENSORS; i++)
        OK(talweg_bind(talweg_tensor_at(opt, i), "grad", buffer, 100 * i));
    start(opt);
    assert_steady(opt, 1);

    layer_take_counts();
    for (size_t i = 0; i < TENSORS; i++)
        OK(talweg_bind(talweg_tensor_at(opt, i), "grad", buffer, 100 * i + 1));
    OK(talweg_step(opt));
    ASSERT_CALLS(.launches = 1, .writes = transfers(1));
    CL_OK(clReleaseMemObject(buffer));
    talweg_optimizer_destroy(opt);
}
END_TEST

static void bind_gradient(talweg_tensor *tensor, float value)
{
    float values[100];
    for (size_t i = 0; i < COUNT(values); i++)
        values[i] = value;
    cl_mem buffer = new_buffer(values, sizeof values);
    OK(talweg_bind(tensor, "grad", buffer, 0));
    CL_OK(clReleaseMemObject(buffer));
}

static long arguments_set_by_step(talweg_optimizer *opt)
{
    layer_take_counts();
    OK(talweg_step(opt));
    return layer_take_counts().arguments;
}

START_TEST(separate_buffers_go_thirty_two_to_a_launch_and_are_set_once)
{
    talweg_optimizer *opt = new_model("sgd lr=1", "", "");
    for (size_t i = 0; i < TENSORS; i++)
        bind_gradient(talweg_tensor_at(opt, i), 1);
    start(opt);
    assert_steady(opt, 32);
    /* The step's number changes, and the two copies of the counts trade places. */
    ck_assert_int_eq(arguments_set_by_step(opt), 32L * 3);

    /* The second buffer may well get the handle that the last step saw. */
    talweg_tensor *changed = talweg_tensor_at(opt, 500);
    bind_gradient(changed, 0);
    bind_gradient(changed, 100);
    ck_assert_int_eq(arguments_set_by_step(opt), 32L * 3 + 1);
    ASSERT_ROLE_IS(changed, "param", -(STEPS + 2) - 100, 0);
    ASSERT_ROLE_IS(talweg_tensor_at(opt, 501), "param", -(STEPS + 3), 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

/* Holds the queue until the event is set, so that any call that waits would hang. */
static cl_event hold_queue(void)
{
    cl_event gate = clCreateUserEvent(talweg_device_context(test_device()), NULL);
    CL_OK(clEnqueueBarrierWithWaitList(talweg_device_queue(test_device()), 1, &gate, NULL));
    return gate;
}

static void release_queue(cl_event gate)
{
    CL_OK(clSetUserEventStatus(gate, CL_COMPLETE));
    CL_OK(clReleaseEvent(gate));
}

START_TEST(changing_values_costs_one_write_that_does_not_wait)
{
    talweg_optimizer *opt = new_model("sgd", "", "");
    talweg_tensor *w = talweg_tensor_at(opt, 0);
    start(opt);
    fill_role(w, "grad", 1);
    cl_event gate = hold_queue();
    layer_take_counts();
    for (int t = 1; t <= STEPS; t++) {
        OK(talweg_set(opt, NULL, "lr", t));
        OK(talweg_configure(opt, "1", "weight_decay=0.1 maximize=true"));
        OK(talweg_step(opt));
        ASSERT_CALLS(.launches = 1, .writes = t == 1 ? transfers(1) : 1);
    }
    OK(talweg_freeze(w, true));
    OK(talweg_sit_out(talweg_tensor_at(opt, TENSORS - 1)));
    OK(talweg_step(opt));
    ASSERT_CALLS(.launches = 1, .writes = 1);

    release_queue(gate);
    ASSERT_ROLE_IS(w, "param", -55, 0); /* each step had its own rate, however late it ran */
    talweg_optimizer_destroy(opt);
}
END_TEST

/* These steps send several times the pinned memory that a device starts with. */
START_TEST(a_steady_step_in_the_hosts_memory_allocates_nothing)
{
    static float params[TENSORS][97], grads[TENSORS + STEPS][97];
    static talweg_host_tensor lent[TENSORS];
    talweg_optimizer *opt = new_model("adamw", "", "");
    /* A GPU's profile makes a buffer for each array, so there the arrays are copied instead. */
    for (size_t i = 0; i < TENSORS && !on_gpu(1); i++) {
        OK(talweg_bind(talweg_tensor_at(opt, i), "param", NULL, 0));
        OK(talweg_bind(talweg_tensor_at(opt, i), "grad", NULL, 0));
    }
    OK(talweg_allocate(opt));
    for (size_t step = 0; step <= STEPS; step++) {
        if (step == 1) {
            heap_take_count();
            layer_take_counts();
        }
        for (size_t i = 0; i < TENSORS; i++)
            lent[i] = (talweg_host_tensor){talweg_tensor_at(opt, i), params[i], grads[i + step]};
        talweg_step_host(opt, lent, TENSORS);
    }
    const long allocations = heap_take_count();
    const layer_counts calls = layer_take_counts();
    ck_assert_int_eq(allocations + calls.allocations, 0);
    ck_assert_int_eq(calls.launches, STEPS);
    ck_assert(transfers(1) || calls.reads + calls.writes + calls.copies == 0);
    talweg_optimizer_destroy(opt);
}

START_TEST(changing_values_allocates_nothing_while_the_device_keeps_up)
{
    talweg_optimizer *opt = new_model("sgd", "", "");
    start(opt);
    OK(talweg_wait(opt));
    layer_take_counts();
    heap_take_count();
    for (int t = 1; t <= 200; t++) {
        talweg_freeze(talweg_tensor_at(opt, 0), t % 2);
        talweg_freeze(talweg_tensor_at(opt, TENSORS - 1), t % 2);
        talweg_step(opt);
        talweg_wait(opt);
    }
    const long allocations = heap_take_count();
    ck_assert_int_eq(allocations, 0);
    ASSERT_CALLS(.launches = 200, .writes = transfers(200), .reads = transfers(200), .waits = 200);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(statistics_wait_for_no_later_step)
{
    single model = new_single("sgd clip_norm=10", NULL, 2);
    step_with(model, FLOATS(3, 4));
    cl_event before = hold_queue();
    layer_take_counts();
    OK(talweg_stats_request(model.opt));
    ck_assert(!talweg_stats_ready(model.opt));
    ASSERT_CALLS(.reads = 1);

    cl_event after = hold_queue();
    OK(talweg_step(model.opt));
    release_queue(before);
    const talweg_stats stats = stats_of(model.opt);
    ck_assert_uint_eq(stats.step, 1);
    ck_assert_double_eq(stats.grad_norm, 5);
    release_queue(after);

    OK(talweg_stats_request(model.opt));
    OK(talweg_wait(model.opt));
    ck_assert(talweg_stats_ready(model.opt));
    ck_assert_uint_eq(stats_of(model.opt).step, 2);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

static void assert_chooses(const char *selector, cl_device_id expected, const char *profile)
{
    talweg_device *device;
    OK(talweg_device_open(&device, selector));
    ck_assert_ptr_eq(talweg_device_id(device), expected);
    ck_assert_int_eq(strncmp(talweg_device_tuning(device), profile, 3), 0);
    talweg_device_close(device);
}

START_TEST(a_card_is_chosen_before_a_built_in_gpu_and_that_before_a_cpu)
{
    setenv("OCL_ICD_VENDORS", POCL_ALONE, 1);
    setenv("POCL_DEVICES", "basic basic basic", 1);
    unsetenv("TALWEG_DEVICE");
    unsetenv("TALWEG_PROFILE");
    cl_platform_id platform;
    cl_device_id ids[3];
    CL_OK(clGetPlatformIDs(1, &platform, NULL));
    CL_OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 3, ids, NULL));

    layer_pose_as_gpu(ids[1], true);
    assert_chooses(NULL, ids[1], "gpu");
    layer_pose_as_gpu(ids[2], false);
    assert_chooses(NULL, ids[2], "gpu");
    assert_chooses("gpu", ids[2], "gpu");
    assert_chooses("cpu", ids[0], "cpu");
    /* For arrays in host memory the order is the reverse. */
    assert_chooses("host", ids[0], "cpu");
    assert_chooses("host gpu", ids[1], "gpu");
    ck_assert_int_eq(layer_live_handles(), 0);
}
END_TEST

START_TEST(muon_multiplies_all_matrices_of_a_shape_at_once_and_allocates_nothing)
{
    talweg_optimizer *opt = new_optimizer("muon");
    char name[16];
    for (size_t i = 0; i < TENSORS; i++) {
        snprintf(name, sizeof name, "%zu", i);
        OK(talweg_add_tensor(NULL, opt, name, 2, (size_t[]){3, 5}, NULL));
    }
    start(opt);
    assert_steady(opt, 5 + 18);
    talweg_optimizer_destroy(opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *calls = add_case(suite, "calls", "");
    tcase_add_checked_fixture(calls, layer_install, NULL);
    tcase_add_test(calls,
                   a_step_over_a_thousand_tensors_in_fifty_groups_is_one_launch_and_nothing_else);
    tcase_add_test(calls, tensors_that_come_one_at_a_time_fill_spare_room);
    tcase_add_loop_test(calls, a_norm_makes_it_two_launches_a_bank_and_one_more, 0, 2);
    tcase_add_loop_test(calls, norms_and_factors_cost_the_same_launches_for_any_number_of_tensors,
                        0, 3);
    tcase_add_test(calls, muon_multiplies_all_matrices_of_a_shape_at_once_and_allocates_nothing);
    tcase_add_test(calls, tensors_in_one_buffer_take_one_launch);
    tcase_add_test(calls, separate_buffers_go_thirty_two_to_a_launch_and_are_set_once);
    tcase_add_test(calls, changing_values_costs_one_write_that_does_not_wait);
    tcase_add_test(calls, a_steady_step_in_the_hosts_memory_allocates_nothing);
    tcase_add_test(calls, changing_values_allocates_nothing_while_the_device_keeps_up);
    tcase_add_test(calls, statistics_wait_for_no_later_step);

    TCase *choice = add_case(suite, "choice", "pocl");
    tcase_add_checked_fixture(choice, layer_install, NULL);
    tcase_add_test(choice, a_card_is_chosen_before_a_built_in_gpu_and_that_before_a_cpu);
}
