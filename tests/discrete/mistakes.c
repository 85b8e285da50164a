/* Mistakes that a CPU's driver forgives. Each test makes one, and then does it right. */
#include <math.h>
#include <time.h>

#include <talweg/host.h>

#include "discrete/card.h"
#include "discrete/promises.h"
#include "support/fixture.h"

static cl_command_queue queue(void)
{
    return talweg_device_queue(test_device());
}

static cl_mem create(cl_mem_flags flags, float *memory)
{
    return clCreateBuffer(talweg_device_context(test_device()), flags, sizeof(float), memory, NULL);
}

static void start_write(cl_mem buffer, const float *value)
{
    CL_OK(clEnqueueWriteBuffer(queue(), buffer, CL_FALSE, 0, sizeof *value, value, 0, NULL, NULL));
}

static void start_read(cl_mem buffer, float *value)
{
    CL_OK(clEnqueueReadBuffer(queue(), buffer, CL_FALSE, 0, sizeof *value, value, 0, NULL, NULL));
}

static float *map(cl_mem buffer, cl_bool blocks)
{
    return clEnqueueMapBuffer(queue(), buffer, blocks, CL_MAP_READ | CL_MAP_WRITE, 0, sizeof(float),
                              0, NULL, NULL, NULL);
}

static float value_of(cl_mem buffer)
{
    float value;
    CL_OK(clEnqueueReadBuffer(queue(), buffer, CL_TRUE, 0, sizeof value, &value, 0, NULL, NULL));
    return value;
}

/* Long enough for a driver that starts commands by itself. */
static void pause_host(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
}

static bool has_ended(cl_event event)
{
    cl_int state;
    CL_OK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL));
    return state == CL_COMPLETE;
}

START_TEST(polling_never_sees_the_end_of_a_command_that_was_not_flushed)
{
    cl_event done;
    CL_OK(clEnqueueMarkerWithWaitList(queue(), 0, NULL, &done));
    ck_assert(!has_ended(done));
    pause_host();
    ck_assert(!has_ended(done));
    CL_OK(clFlush(queue()));
    while (!has_ended(done))
        pause_host();
    CL_OK(clReleaseEvent(done));
}
END_TEST

START_TEST(waiting_for_a_queue_that_was_not_flushed_is_refused)
{
    cl_command_queue other = clCreateCommandQueue(talweg_device_context(test_device()),
                                                  talweg_device_id(test_device()), 0, NULL);
    cl_event done;
    CL_OK(clEnqueueMarkerWithWaitList(other, 0, NULL, &done));
    ck_assert_int_eq(clEnqueueBarrierWithWaitList(queue(), 1, &done, NULL),
                     CL_INVALID_EVENT_WAIT_LIST);
    CL_OK(clFlush(other));
    CL_OK(clEnqueueBarrierWithWaitList(queue(), 1, &done, NULL));
    CL_OK(clFinish(queue()));
    CL_OK(clReleaseEvent(done));
    CL_OK(clReleaseCommandQueue(other));
}
END_TEST

START_TEST(a_new_buffer_holds_nan)
{
    cl_mem buffer = create(0, NULL);
    ck_assert(isnan(value_of(buffer)));
    CL_OK(clReleaseMemObject(buffer));
}
END_TEST

START_TEST(a_fill_that_returns_no_event_is_refused)
{
    cl_mem buffer = create(0, NULL);
    ck_assert_int_eq(clEnqueueFillBuffer(queue(), buffer, FLOATS(1), sizeof(float), 0,
                                         sizeof(float), 0, NULL, NULL),
                     CL_INVALID_EVENT);
    fill_view((talweg_view){buffer, 0}, 2, 1);
    ck_assert_float_eq(value_of(buffer), 2);
    CL_OK(clReleaseMemObject(buffer));
}
END_TEST

START_TEST(a_buffer_over_host_memory_is_a_copy)
{
    ck_assert(!talweg_device_shares_memory(test_device()));
    float memory = 1;
    cl_mem buffer = create(CL_MEM_USE_HOST_PTR, &memory);
    memory = 2;
    ck_assert_float_eq(value_of(buffer), 1);
    start_write(buffer, &(float){3});
    ck_assert_float_eq(value_of(buffer), 3);
    ck_assert_float_eq(memory, 2);
    CL_OK(clReleaseMemObject(buffer));
}
END_TEST

START_TEST(a_map_arrives_with_a_wait_and_goes_back_with_the_unmap)
{
    cl_mem buffer = create(CL_MEM_COPY_HOST_PTR, &(float){1});
    float *mapped = map(buffer, CL_FALSE);
    ck_assert(isnan(*mapped));
    CL_OK(clFinish(queue()));
    ck_assert_float_eq(*mapped, 1);
    *mapped = 2;
    ck_assert_float_eq(value_of(buffer), 1);
    CL_OK(clEnqueueUnmapMemObject(queue(), buffer, mapped, 0, NULL, NULL));
    ck_assert_float_eq(value_of(buffer), 2);
    CL_OK(clReleaseMemObject(buffer));
}
END_TEST

START_TEST(a_transfer_uses_host_memory_only_when_it_is_waited_for)
{
    cl_mem buffer = create(0, NULL);
    float source = 1, target = 0;
    start_write(buffer, &source);
    start_read(buffer, &target);
    CL_OK(clFlush(queue()));
    pause_host();
    source = 2;
    ck_assert_float_eq(target, 0);
    CL_OK(clFinish(queue()));
    ck_assert_float_eq(target, 2);
    CL_OK(clReleaseMemObject(buffer));
}
END_TEST

START_TEST(transfers_that_could_block_unasked_are_counted)
{
    cl_mem buffer = create(0, NULL), staging = create(_i ? CL_MEM_ALLOC_HOST_PTR : 0, NULL);
    float pageable = 1, *mapped = map(staging, CL_TRUE);
    start_write(buffer, &pageable);
    start_read(buffer, &pageable);
    value_of(buffer);
    ck_assert_int_eq(card_take_pageable_transfers(), 2);
    start_read(buffer, mapped);
    start_write(buffer, mapped);
    ck_assert_int_eq(card_take_pageable_transfers(), _i ? 0 : 2);
    CL_OK(clEnqueueUnmapMemObject(queue(), staging, mapped, 0, NULL, NULL));
    CL_OK(clFinish(queue()));
    CL_OK(clReleaseMemObject(staging));
    CL_OK(clReleaseMemObject(buffer));
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *mistakes = add_case(suite, "mistakes", "");
    tcase_add_checked_fixture(mistakes, card_install, NULL);
    tcase_add_test(mistakes, polling_never_sees_the_end_of_a_command_that_was_not_flushed);
    tcase_add_test(mistakes, waiting_for_a_queue_that_was_not_flushed_is_refused);
    tcase_add_test(mistakes, a_new_buffer_holds_nan);
    tcase_add_test(mistakes, a_fill_that_returns_no_event_is_refused);
    tcase_add_test(mistakes, a_buffer_over_host_memory_is_a_copy);
    tcase_add_test(mistakes, a_map_arrives_with_a_wait_and_goes_back_with_the_unmap);
    tcase_add_test(mistakes, a_transfer_uses_host_memory_only_when_it_is_waited_for);
    tcase_add_loop_test(mistakes, transfers_that_could_block_unasked_are_counted, 0, 2);
    add_promises(suite);
}
