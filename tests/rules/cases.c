/* Small inputs whose results can be worked out on paper. */
#include <stdio.h>
#include <stdlib.h>

#include "rules/suites.h"
#include "support/fixture.h"

START_TEST(a_rate_of_zero_advances_the_state_alone)
{
    const single model = new_single("adam lr=0", FLOATS(1, 1), 2);
    step_with(model, FLOATS(0, 1));
    ASSERT_ROLE_IS(model.w, "param", 1, 0);
    ASSERT_ROLE(model.w, "exp_avg", FLOATS(0, 0.1F), 0);
    ASSERT_ROLE(model.w, "exp_avg_sq", FLOATS(0, 0.001F), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

static const struct {
    const char *spec;
    float start;
    int steps;
    float gradients[2];
    double result, tolerance;
} worked[] = {
    {"adamw lr=0.1 weight_decay=0.5", 1, 1, {1}, 0.85, 1e-7},
    {"amsgrad lr=0.1", 0, 2, {1, 0}, -0.166972, 5e-7},
    {"nadam lr=0.1", 0, 1, {1}, -0.105645, 5e-7},
    {"rmsprop lr=0.01 alpha=0.9", 0, 1, {1e-4F}, -0.0316128, 5e-8},
    {"rmsprop lr=0.01 alpha=0.9 eps=0 eps_root=1e-8", 0, 1, {1e-4F}, -0.0095346, 5e-8},
    {"sgd lr=0.1 l1=1", 0.15F, 1, {1}, 0, 0},
};

START_TEST(a_worked_example_gives_its_result)
{
    const single model = new_single(worked[_i].spec, &worked[_i].start, 1);
    for (int step = 0; step < worked[_i].steps; step++)
        step_with(model, &worked[_i].gradients[step]);
    ASSERT_ROLE_IS(model.w, "param", worked[_i].result, worked[_i].tolerance);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_new_rate_applies_to_the_whole_momentum)
{
    const single model = new_single("sgd momentum=0.9 lr=0.1", NULL, 1);
    step_with(model, FLOATS(1));
    OK(talweg_set(model.opt, NULL, "lr", 0.01));
    step_with(model, FLOATS(1));
    ASSERT_ROLE_IS(model.w, "param", -0.119, 2e-8);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(nag_keeps_the_parameters_ahead_of_the_iterate)
{
    const single model = new_single("nag lr=0.1", FLOATS(1), 1);
    for (int step = 0; step < 3; step++) {
        step_with(model, FLOATS(read_first(model.w, "param")));
        ASSERT_ROLE_IS(model.w, "iterate", FLOATS(0.9F, 0.729F, 0.51759F)[step], 2e-7);
        ASSERT_ROLE_IS(model.w, "param", FLOATS(0.81F, 0.5751F, 0.327321F)[step], 2e-7);
    }
    talweg_optimizer_destroy(model.opt);
}
END_TEST

/* Allocates vectors of these sizes, and checks that a step of SGD moves each by its own amount. */
static talweg_optimizer *step_vectors(const size_t *sizes, size_t count)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5");
    for (size_t i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "w%zu", i);
        add_vector(opt, name, sizes[i], NULL);
    }
    OK(talweg_allocate(opt));
    for (size_t i = 0; i < count; i++)
        fill_role(talweg_tensor_at(opt, i), "grad", (float)i + 1);
    OK(talweg_step(opt));
    OK(talweg_wait(opt));
    for (size_t i = 0; i < count; i++) {
        ASSERT_ROLE_IS(talweg_tensor_at(opt, i), "param", -0.5 * ((double)i + 1), 0);
        ck_assert_uint_eq(steps_of(talweg_tensor_at(opt, i)), 1);
    }
    return opt;
}

START_TEST(empty_tensors_leave_the_others_alone)
{
    static const size_t orders[][3] = {{0, 1, 1}, {1, 0, 1}, {1, 1, 0}, {0, 0, 1}, {0, 0, 0}};
    for (size_t i = 0; i < COUNT(orders); i++)
        talweg_optimizer_destroy(step_vectors(orders[i], 3));
    talweg_optimizer_destroy(step_vectors(orders[0], 1));
}
END_TEST

static float *read_whole_buffer(size_t *count, cl_mem buffer)
{
    size_t bytes;
    ck_assert_int_eq(clGetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof bytes, &bytes, NULL),
                     CL_SUCCESS);
    float *values = malloc(bytes);
    read_buffer(values, buffer, bytes);
    *count = bytes / sizeof *values;
    return values;
}

/* The gaps between tensors get a gradient too, as a caller's kernel might leave there. */
static size_t count_moved_elements(talweg_optimizer *opt)
{
    talweg_view param, grad;
    OK(talweg_get_view(&param, talweg_tensor_at(opt, 0), "param"));
    OK(talweg_get_view(&grad, talweg_tensor_at(opt, 0), "grad"));
    size_t count, moved = 0;
    free(read_whole_buffer(&count, grad.buffer));
    fill_view((talweg_view){grad.buffer, 0}, 1, count);
    OK(talweg_step(opt));
    float *values = read_whole_buffer(&count, param.buffer);
    for (size_t i = 0; i < count; i++)
        moved += values[i] != 0;
    free(values);
    return moved;
}

START_TEST(sizes_around_every_width_are_updated_exactly)
{
    size_t sizes[64], count = 0, total = 0;
    for (size_t width = 4; width <= 65536; width *= 2)
        for (size_t size = width - 1; size <= width + 1; size++)
            total += sizes[count++] = size;
    talweg_optimizer *opt = step_vectors(sizes, count);
    ck_assert_uint_eq(count_moved_elements(opt), total);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_step_count_passes_the_integers_of_fp32)
{
    const single model = new_single("adam lr=0.1", NULL, 1);
    const uint64_t counts[] = {1 << 24, UINT32_MAX};
    for (size_t i = 0; i < COUNT(counts); i++) {
        OK(talweg_set_steps(model.w, counts[i]));
        step_with(model, FLOATS(1));
        ck_assert_uint_eq(steps_of(model.w), counts[i] + 1);
    }
    OK(talweg_wait(model.opt));
    talweg_optimizer_destroy(model.opt);
}
END_TEST

static float read_element(talweg_tensor *tensor, size_t index)
{
    talweg_view view;
    OK(talweg_get_view(&view, tensor, "param"));
    float value;
    ck_assert_int_eq(clEnqueueReadBuffer(talweg_device_queue(test_device()), view.buffer, CL_TRUE,
                                         (view.offset + index) * sizeof value, sizeof value, &value,
                                         0, NULL, NULL),
                     CL_SUCCESS);
    return value;
}

/* Takes 12 GiB on the device. */
START_TEST(a_model_can_pass_two_billion_elements)
{
    const size_t tensors = 33, size = (size_t)1 << 26;
    talweg_optimizer *opt = new_optimizer("sgd lr=0.1 grad_dtype=bf16");
    for (size_t i = 0; i < tensors; i++) {
        char name[32];
        snprintf(name, sizeof name, "w%zu", i);
        add_vector(opt, name, size, NULL);
    }
    OK(talweg_allocate(opt));
    for (size_t i = 0; i < tensors; i++)
        fill_role(talweg_tensor_at(opt, i), "grad", 1);
    OK(talweg_step(opt));
    OK(talweg_wait(opt));
    for (size_t i = 0; i < tensors; i++) {
        ck_assert_float_eq(read_element(talweg_tensor_at(opt, i), 0), -0.1F);
        ck_assert_float_eq(read_element(talweg_tensor_at(opt, i), size - 1), -0.1F);
    }
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(decay_can_turn_cautious_in_the_middle_of_a_run)
{
    const single model = new_single("sgd lr=0.5 weight_decay=1 decoupled_weight_decay=true",
                                    FLOATS(8, 8, -8, -8), 4);
    step_with(model, FLOATS(0, 0, 0, 0));
    OK(talweg_configure(model.opt, NULL, "cautious_decay=true"));
    step_with(model, FLOATS(2, -1e-20F, 2, 0));
    ASSERT_ROLE(model.w, "param", FLOATS(1, 4, -5, -2), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_case_tests(Suite *suite)
{
    TCase *small = add_case(suite, "cases", "small");
    tcase_add_test(small, a_rate_of_zero_advances_the_state_alone);
    tcase_add_loop_test(small, a_worked_example_gives_its_result, 0, COUNT(worked));
    tcase_add_test(small, a_new_rate_applies_to_the_whole_momentum);
    tcase_add_test(small, nag_keeps_the_parameters_ahead_of_the_iterate);
    tcase_add_test(small, empty_tensors_leave_the_others_alone);
    tcase_add_test(small, a_step_count_passes_the_integers_of_fp32);
    tcase_add_test(small, decay_can_turn_cautious_in_the_middle_of_a_run);
    tcase_add_test(add_case(suite, "sizes", NULL), sizes_around_every_width_are_updated_exactly);
    TCase *large = add_case(suite, "billions", "large");
    tcase_set_timeout(large, 1800);
    tcase_add_test(large, a_model_can_pass_two_billion_elements);
}
