/* A run that is saved and resumed ends with the same bits as one that is not. */
#include <math.h>
#include <stdlib.h>

#include "checkpoint/runs.h"

/* Leaves something in every corner of the state. */
static talweg_optimizer *eventful_run(void)
{
    talweg_optimizer *opt = new_zoo();
    randomise(opt, "param", 0);
    OK(talweg_freeze(tensor_named(opt, ODD_NAME), true));
    OK(talweg_set_steps(tensor_named(opt, "h"), ((uint64_t)1 << 60) + 1));
    write_role(tensor_named(opt, "n"), "row_mask", FLOATS(1, 0, 1, 1));
    train(opt, 1, 1);
    fill_role(tensor_named(opt, "w"), "grad", INFINITY);
    OK(talweg_step(opt));
    fill_role(tensor_named(opt, "w"), "grad", 1e30F);
    OK(talweg_step(opt));
    REFUSED(talweg_wait(opt), TALWEG_NONFINITE, "15 elements");
    OK(talweg_set(opt, "f16", "momentum", 0));
    OK(talweg_set(opt, "default", "lr", 0.1 / 3));
    train(opt, 2, 2);
    return opt;
}

static void go_on(talweg_optimizer *opt)
{
    train(opt, 3, 4);
    OK(talweg_freeze(tensor_named(opt, ODD_NAME), false));
    OK(talweg_set(opt, "f16", "momentum", 0.25));
    train(opt, 5, 5);
    OK(talweg_wait(opt));
}

static void save_eventful_run(int unused)
{
    (void)unused;
    OK(talweg_save(eventful_run(), RUN));
}

START_TEST(a_new_process_goes_on_with_the_same_bits)
{
    await_success(start_process(save_eventful_run, 0));
    talweg_optimizer *resumed = new_zoo(), *unbroken = eventful_run();
    OK(talweg_load(resumed, RUN));
    assert_same_run(resumed, unbroken);
    go_on(resumed);
    go_on(unbroken);
    assert_same_run(resumed, unbroken);
    OK(talweg_save(resumed, "resumed"));
    OK(talweg_save(unbroken, "unbroken"));
    assert_same_file("resumed", "unbroken");
    talweg_optimizer_destroy(resumed);
    talweg_optimizer_destroy(unbroken);
}
END_TEST

START_TEST(loading_rolls_a_run_back)
{
    talweg_optimizer *opt = eventful_run(), *unbroken = eventful_run();
    OK(talweg_save(opt, RUN));
    go_on(opt);
    fill_role(tensor_named(opt, "w"), "grad", 1e30F);
    OK(talweg_step(opt));
    OK(talweg_load(opt, RUN));
    go_on(opt);
    go_on(unbroken);
    assert_same_run(opt, unbroken);
    talweg_optimizer_destroy(opt);
    talweg_optimizer_destroy(unbroken);
}
END_TEST

START_TEST(roles_that_read_as_the_weights_still_do)
{
    talweg_optimizer *opt = new_zoo();
    randomise(opt, "param", 1);
    OK(talweg_save(opt, RUN));
    train(opt, 1, 2);
    OK(talweg_load(opt, RUN));
    fill_role(tensor_named(opt, "w"), "param", 3);
    fill_role(tensor_named(opt, "n"), "param", 5);
    ASSERT_ROLE_IS(tensor_named(opt, "w"), "average", 3, 0);
    ASSERT_ROLE_IS(tensor_named(opt, "n"), "iterate", 5, 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

static talweg_optimizer *new_pair(const char *first, const char *second)
{
    talweg_optimizer *opt = new_optimizer("adam");
    add_vector(opt, first, 40, NULL);
    OK(talweg_allocate(opt));
    add_vector(opt, second, 40, NULL);
    OK(talweg_allocate(opt));
    return opt;
}

START_TEST(tensors_are_matched_by_name)
{
    talweg_optimizer *saved = new_pair("a", "b"), *loaded = new_pair("b", "a");
    OK(talweg_sit_out(tensor_named(saved, "a")));
    train(saved, 1, 3);
    OK(talweg_save(saved, RUN));
    OK(talweg_load(loaded, RUN));
    ck_assert_uint_eq(steps_of(talweg_tensor_at(loaded, 1)), 2);
    assert_same_run(loaded, saved);
    talweg_optimizer_destroy(saved);
    talweg_optimizer_destroy(loaded);
}
END_TEST

START_TEST(another_profile_goes_on_with_the_same_bits)
{
    OK(talweg_device_tune(test_device(), "cpu"));
    const single saved = new_single("adam", NULL, 1000);
    train(saved.opt, 1, 3);
    OK(talweg_save(saved.opt, RUN));
    OK(talweg_device_tune(test_device(), "gpu"));
    const single loaded = new_single("adam", NULL, 1000);
    OK(talweg_load(loaded.opt, RUN));
    train(saved.opt, 4, 6);
    train(loaded.opt, 4, 6);
    assert_same_run(loaded.opt, saved.opt);
    talweg_optimizer_destroy(saved.opt);
    talweg_optimizer_destroy(loaded.opt);
}
END_TEST

START_TEST(a_role_that_was_switched_on_comes_back_and_goes_again)
{
    const single run = new_single("sgd lr=1", NULL, 1), fresh = new_single("sgd lr=1", NULL, 1);
    step_with(run, FLOATS(1));
    OK(talweg_save(run.opt, "before"));
    OK(talweg_set(run.opt, NULL, "momentum", 0.5));
    step_with(run, FLOATS(4));
    OK(talweg_save(run.opt, "after"));

    OK(talweg_load(fresh.opt, "after"));
    ASSERT_ROLE_IS(fresh.w, "momentum_buffer", 4, 0);
    OK(talweg_load(fresh.opt, "before"));
    ck_assert_pstr_eq(talweg_role_at(fresh.w, 2), NULL);
    OK(talweg_set(fresh.opt, NULL, "momentum", 0.5));
    ASSERT_ROLE_IS(fresh.w, "momentum_buffer", 0, 0);
    step_with(fresh, FLOATS(4));
    assert_same_run(fresh.opt, run.opt);
    talweg_optimizer_destroy(run.opt);
    talweg_optimizer_destroy(fresh.opt);
}
END_TEST

static single new_bound(cl_mem buffer)
{
    talweg_optimizer *opt = new_optimizer("adam");
    talweg_tensor *w = add_vector(opt, "w", 3, NULL);
    OK(talweg_bind(w, "param", buffer, 1));
    OK(talweg_allocate(opt));
    return (single){opt, w};
}

START_TEST(bound_parameters_are_saved_from_and_loaded_into_the_callers_buffer)
{
    cl_mem from = new_buffer(FLOATS(-1, 1, 2, 3, -1), 5 * sizeof(float));
    cl_mem to = new_buffer(FLOATS(9, 9, 9, 9, 9), 5 * sizeof(float));
    const single saved = new_bound(from), loaded = new_bound(NULL);
    OK(talweg_save(saved.opt, RUN));
    REFUSED(talweg_load(loaded.opt, RUN), TALWEG_INVALID, "no buffer for \"param\"");
    REFUSED(talweg_save(loaded.opt, RUN), TALWEG_INVALID, "no buffer for \"param\"");

    cl_mem hidden = clCreateBuffer(talweg_device_context(test_device()),
                                   CL_MEM_READ_WRITE | CL_MEM_HOST_NO_ACCESS, 64, NULL, NULL);
    OK(talweg_bind(loaded.w, "param", hidden, 0));
    REFUSED(talweg_load(loaded.opt, RUN), TALWEG_INVALID, "CL_MEM_HOST_");

    OK(talweg_bind(loaded.w, "param", to, 1));
    OK(talweg_load(loaded.opt, RUN));
    float values[5];
    read_buffer(values, to, sizeof values);
    ASSERT_SAME_BITS(values, FLOATS(9, 1, 2, 3, 9), 5);
    talweg_optimizer_destroy(saved.opt);
    talweg_optimizer_destroy(loaded.opt);
    clReleaseMemObject(from);
    clReleaseMemObject(to);
    clReleaseMemObject(hidden);
}
END_TEST

START_TEST(displaced_parameters_are_neither_saved_nor_overwritten)
{
    const single run = new_single("sgd ema=0.5", FLOATS(0, 0, 0, 0), 4);
    OK(talweg_save(run.opt, RUN));
    OK(talweg_swap_in_average(run.opt));
    REFUSED(talweg_save(run.opt, "other"), TALWEG_INVALID, "talweg_swap_out_average");
    REFUSED(talweg_load(run.opt, RUN), TALWEG_INVALID, "talweg_swap_out_average");
    ck_assert_uint_eq(count_files(), 1);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

#define NARROW "adam param_dtype=bf16 state_dtype=q8"

/* Several chunks, and a last block of q8 that is not full. */
START_TEST(a_long_tensor_keeps_its_bits_and_converts_to_other_formats)
{
    enum {
        LENGTH = (1 << 19) + 21
    };
    const single saved = new_single(NARROW, NULL, LENGTH), same = new_single(NARROW, NULL, LENGTH);
    const single wide = new_single("adam", NULL, LENGTH);
    randomise(saved.opt, "param", 0);
    train(saved.opt, 1, 2);
    OK(talweg_save(saved.opt, RUN));
    OK(talweg_load(same.opt, RUN));
    assert_same_run(same.opt, saved.opt);

    OK(talweg_load(wide.opt, RUN));
    const char *const pairs[][2] = {
        {"param", "master"}, {"exp_avg", "exp_avg"}, {"exp_avg_sq", "exp_avg_sq"}};
    for (size_t i = 0; i < COUNT(pairs); i++) {
        float *expected = read_role(saved.w, pairs[i][1]);
        ASSERT_ROLE(wide.w, pairs[i][0], expected, 0);
        free(expected);
    }
    fill_role(same.w, "param", 0);
    fill_role(same.w, "exp_avg_sq", 0);
    OK(talweg_save(wide.opt, RUN));
    OK(talweg_load(same.opt, RUN));
    assert_same_run(same.opt, saved.opt);
    talweg_optimizer_destroy(saved.opt);
    talweg_optimizer_destroy(same.opt);
    talweg_optimizer_destroy(wide.opt);
}
END_TEST

START_TEST(a_value_that_the_new_format_cannot_hold_is_refused_before_any_change)
{
    const single saved = new_single("adam", FLOATS(1, 2), 2);
    const single loaded = new_single(NARROW, FLOATS(7, 8), 2);
    write_role(saved.w, "exp_avg_sq", FLOATS(1, INFINITY));
    OK(talweg_save(saved.opt, RUN));
    REFUSED(talweg_load(loaded.opt, RUN), TALWEG_BAD_FILE, "element 1 of \"exp_avg_sq\" is inf");
    ASSERT_ROLE(loaded.w, "param", FLOATS(7, 8), 0);
    talweg_optimizer_destroy(saved.opt);
    talweg_optimizer_destroy(loaded.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_folder_case(suite, "resume", "");
    tcase_add_test(tests, a_new_process_goes_on_with_the_same_bits);
    tcase_add_test(tests, loading_rolls_a_run_back);
    tcase_add_test(tests, roles_that_read_as_the_weights_still_do);
    tcase_add_test(tests, another_profile_goes_on_with_the_same_bits);
    tcase_add_test(tests, displaced_parameters_are_neither_saved_nor_overwritten);
    tcase_add_test(tests, a_long_tensor_keeps_its_bits_and_converts_to_other_formats);
    tcase_add_test(tests, a_value_that_the_new_format_cannot_hold_is_refused_before_any_change);

    TCase *small = add_folder_case(suite, "small", "small");
    tcase_add_test(small, tensors_are_matched_by_name);
    tcase_add_test(small, a_role_that_was_switched_on_comes_back_and_goes_again);
    tcase_add_test(small, bound_parameters_are_saved_from_and_loaded_into_the_callers_buffer);
}
