/* The caller's queue, views and events. */
#include "parts.h"

static cl_command_queue new_queue(cl_command_queue_properties properties)
{
    cl_command_queue queue = clCreateCommandQueue(
        talweg_device_context(test_device()), talweg_device_id(test_device()), properties, NULL);
    ck_assert_ptr_nonnull(queue);
    return queue;
}

static void enqueue_write(cl_command_queue queue, talweg_view view, const float *values,
                          size_t count, cl_event gate, cl_event *done)
{
    CL_OK(clEnqueueWriteBuffer(queue, view.buffer, CL_FALSE, view.offset * sizeof *values,
                               count * sizeof *values, values, gate != NULL, gate ? &gate : NULL,
                               done));
}

static float read_after(cl_command_queue queue, talweg_view view, cl_event event)
{
    float value;
    CL_OK(clEnqueueReadBuffer(queue, view.buffer, CL_TRUE, view.offset * sizeof value, sizeof value,
                              &value, event != NULL, event ? &event : NULL, NULL));
    return value;
}

START_TEST(the_callers_work_on_views_is_in_order_with_steps)
{
    cl_command_queue queue = new_queue(0);
    talweg_device *device;
    OK(talweg_device_from_queue(&device, queue));
    CL_OK(clReleaseCommandQueue(queue));
    ck_assert_ptr_eq(talweg_device_queue(device), queue);
    ck_assert_ptr_eq(talweg_device_context(device), talweg_device_context(test_device()));

    talweg_optimizer *opt;
    OK(talweg_optimizer_create(&opt, device, "sgd lr=0.5"));
    talweg_tensor *first = add_vector(opt, "first", 3, NULL), *w = add_vector(opt, "w", 2, NULL);
    OK(talweg_allocate(opt));
    const float gradients[][2] = {{2, 4}, {20, 40}};
    for (size_t i = 0; i < COUNT(gradients); i++) {
        enqueue_write(queue, view_of(w, "grad"), gradients[i], 2, NULL, NULL);
        OK(talweg_step(opt));
    }
    ck_assert_float_eq(read_after(queue, view_of(w, "param"), NULL), -11);
    ASSERT_ROLE(w, "param", FLOATS(-11, -22), 0);
    ASSERT_ROLE_IS(first, "param", 0, 0);

    talweg_view scale;
    OK(talweg_get_loss_scale_view(&scale, opt));
    ck_assert_float_eq(read_after(queue, scale, NULL), 1);
    talweg_optimizer_destroy(opt);
    talweg_device_close(device);
}
END_TEST

START_TEST(an_out_of_order_queue_is_refused)
{
    cl_command_queue queue = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    talweg_device *device;
    REFUSED(talweg_device_from_queue(&device, queue), TALWEG_INVALID, "in-order queue");
    CL_OK(clReleaseCommandQueue(queue));
}
END_TEST

START_TEST(a_step_waits_for_its_events_and_another_queue_for_the_step)
{
    single model = new_single("sgd lr=0.5", NULL, 1);
    cl_command_queue other = new_queue(0);
    cl_event gate = clCreateUserEvent(talweg_device_context(test_device()), NULL), written, done;
    const float gradient = 6;
    enqueue_write(other, view_of(model.w, "grad"), &gradient, 1, gate, &written);
    CL_OK(clFlush(other));
    OK(talweg_step_after(model.opt, 1, &written, &done));

    cl_int state;
    CL_OK(clGetEventInfo(done, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL));
    ck_assert_int_gt(state, CL_RUNNING);
    CL_OK(clSetUserEventStatus(gate, CL_COMPLETE));
    ck_assert_float_eq(read_after(other, view_of(model.w, "param"), done), -3);

    CL_OK(clReleaseEvent(gate));
    CL_OK(clReleaseEvent(written));
    CL_OK(clReleaseEvent(done));
    CL_OK(clReleaseCommandQueue(other));
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_step_with_a_bad_event_is_not_taken)
{
    single model = new_single("sgd", NULL, 1);
    fill_role(model.w, "grad", 1);
    talweg_device *other;
    OK(talweg_device_open(&other, NULL));
    cl_event foreign = clCreateUserEvent(talweg_device_context(other), NULL), none = NULL, done;
    CL_OK(clSetUserEventStatus(foreign, CL_COMPLETE));

    REFUSED(talweg_step_after(model.opt, 1, &none, &done), TALWEG_DEVICE_ERROR, "must be live");
    ck_assert_ptr_null(done);
    REFUSED(talweg_step_after(model.opt, 1, &foreign, NULL), TALWEG_DEVICE_ERROR, "context");
    ASSERT_ROLE_IS(model.w, "param", 0, 0);
    ck_assert_uint_eq(stats_of(model.opt).step, 0);
    CL_OK(clReleaseEvent(foreign));
    talweg_device_close(other);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_queue_tests(Suite *suite)
{
    TCase *views = add_case(suite, "views", "small");
    tcase_add_test(views, the_callers_work_on_views_is_in_order_with_steps);

    TCase *events = add_case(suite, "events", "");
    tcase_add_test(events, an_out_of_order_queue_is_refused);
    tcase_add_test(events, a_step_waits_for_its_events_and_another_queue_for_the_step);
    tcase_add_test(events, a_step_with_a_bad_event_is_not_taken);
}
