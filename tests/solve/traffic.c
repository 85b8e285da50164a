/* What L-BFGS asks of the device. The program stands in for some OpenCL functions, to count calls
 * and to make the device look small. */
#include <dlfcn.h>

#include "solve/host.h"

#define REAL(function)                                                                             \
    __typeof__(function) *real;                                                                    \
    *(void **)&real = dlsym(RTLD_NEXT, #function)

enum {
    SIZE = 20001,
    LARGE = 70001 /* so many tiles that a pass of its own merges their reports */
};

typedef struct {
    size_t launches, waits, bytes_read;
} traffic;

static traffic seen;
static bool has_launched; /* since the last wait */
static cl_ulong allocation_limit;

cl_int clEnqueueNDRangeKernel(cl_command_queue command_queue, cl_kernel kernel, cl_uint work_dim,
                              const size_t *global_work_offset, const size_t *global_work_size,
                              const size_t *local_work_size, cl_uint num_events_in_wait_list,
                              const cl_event *event_wait_list, cl_event *event)
{
    REAL(clEnqueueNDRangeKernel);
    seen.launches++;
    has_launched = true;
    return real(command_queue, kernel, work_dim, global_work_offset, global_work_size,
                local_work_size, num_events_in_wait_list, event_wait_list, event);
}

static void count_wait(void)
{
    seen.waits += has_launched;
    has_launched = false;
}

cl_int clFinish(cl_command_queue command_queue)
{
    REAL(clFinish);
    count_wait();
    return real(command_queue);
}

cl_int clEnqueueReadBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_read,
                           size_t offset, size_t size, void *ptr, cl_uint num_events_in_wait_list,
                           const cl_event *event_wait_list, cl_event *event)
{
    REAL(clEnqueueReadBuffer);
    if (blocking_read)
        count_wait();
    seen.bytes_read += size;
    return real(command_queue, buffer, blocking_read, offset, size, ptr, num_events_in_wait_list,
                event_wait_list, event);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name, size_t param_value_size,
                       void *param_value, size_t *param_value_size_ret)
{
    REAL(clGetDeviceInfo);
    const cl_int code =
        real(device, param_name, param_value_size, param_value, param_value_size_ret);
    if (param_name == CL_DEVICE_MAX_MEM_ALLOC_SIZE && param_value && allocation_limit)
        *(cl_ulong *)param_value = allocation_limit;
    return code;
}

static double stiff_bowl(const host_problem *problem, const double *x, double *gradient)
{
    double value = 0;
    for (size_t i = 0; i < problem->size; i++) {
        gradient[i] = (double)(1 + i % 997) * (x[i] - 1);
        value += gradient[i] * (x[i] - 1) / 2;
    }
    return value;
}

/* Counts an iteration with a full history, whose search accepts its first trial. */
static void count_iteration(size_t size, size_t history)
{
    host_problem problem = {size, stiff_bowl, .on_host = true};
    open_solver(&problem, NULL, "lbfgs history=%zu max_iterations=45 gtol=0", history);
    run_solver(&problem);
    OK(talweg_solver_set(problem.solver, "max_iterations", 100));
    do {
        seen = (traffic){0};
        problem.calls = 0;
        OK(talweg_solver_iterate(NULL, problem.solver));
    } while (problem.calls > 1);
    close_solver(&problem, NULL);
    /* At most x for the callback, and a few rows. */
    ck_assert_uint_le(seen.bytes_read, (size + 4 * (history + 4)) * sizeof(float));
}

START_TEST(a_large_iteration_takes_seven_launches_and_three_waits_whatever_the_history)
{
    const size_t histories[] = {1, 10, 40};
    for (size_t i = 0; i < COUNT(histories); i++) {
        count_iteration(LARGE, histories[i]);
        ck_assert_uint_eq(seen.launches, 7);
        ck_assert_uint_eq(seen.waits, 3);
    }
}

START_TEST(a_small_iteration_takes_one_launch_and_one_wait)
{
    count_iteration(1000, 10);
    ck_assert_uint_eq(seen.launches, 1);
    ck_assert_uint_eq(seen.waits, 1);
}

static size_t take_steps(double *x, cl_ulong limit)
{
    host_problem problem = {SIZE, stiff_bowl};
    talweg_device *device;
    allocation_limit = limit;
    OK(talweg_device_open(&device, NULL));
    problem.device = device;
    open_solver(&problem, NULL, "lbfgs history=5 max_iterations=12 upper=1.01");
    talweg_device_close(device);
    seen = (traffic){0};
    ck_assert_int_eq(run_solver(&problem).outcome, TALWEG_ITERATION_LIMIT);
    close_solver(&problem, x);
    return seen.launches;
}

START_TEST(a_history_past_one_allocation_gives_the_same_bits)
{
    static double whole[SIZE], split[SIZE];
    ck_assert_uint_gt(take_steps(split, 350000), take_steps(whole, 0));
    size_t differences = 0;
    for (size_t i = 0; i < SIZE; i++)
        differences += whole[i] != split[i];
    ck_assert_uint_eq(differences, 0);
}

void add_tests(Suite *suite)
{
    const TTest *const tests[] = {
        a_large_iteration_takes_seven_launches_and_three_waits_whatever_the_history,
        a_small_iteration_takes_one_launch_and_one_wait,
        a_history_past_one_allocation_gives_the_same_bits,
    };
    add_all(add_case(suite, "traffic", ""), tests, COUNT(tests));
}
