/* The weights that the caller sees are the truth, whatever second copy of them a rule keeps. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "checkpoint/runs.h"

enum {
    SIZE = 37
};

static const char *const with_copies[] = {"nag lr=0.1", "schedule_free_adamw",
                                          "sgdm lookahead=1 lr=0.1", "schedule_free_sgd lr=0.1"};

static void take_steps(single model, float grad, int count)
{
    fill_role(model.w, "grad", grad);
    for (int i = 0; i < count; i++)
        OK(talweg_step(model.opt));
}

static single start_at(const char *spec, float weight)
{
    const single model = new_single(spec, NULL, SIZE);
    fill_role(model.w, "param", weight);
    return model;
}

static void write_in_place(talweg_tensor *tensor, size_t first, size_t count, float value)
{
    talweg_view view;
    OK(talweg_get_view(&view, tensor, "param"));
    for (size_t i = first; i < first + count; i++)
        CL_OK(clEnqueueWriteBuffer(talweg_device_queue(test_device()), view.buffer, CL_TRUE,
                                   (view.offset + i) * sizeof value, sizeof value, &value, 0, NULL,
                                   NULL));
}

static void assert_evaluates_to(single model, float value)
{
    OK(talweg_swap_in_average(model.opt));
    ASSERT_ROLE_IS(model.w, "param", value, 0);
    OK(talweg_swap_out_average(model.opt));
}

START_TEST(a_write_in_place_holds)
{
    const single model = start_at(with_copies[_i], 1);
    take_steps(model, 0, 1);
    write_in_place(model.w, 0, SIZE, 100);
    assert_evaluates_to(model, 100);
    take_steps(model, 0, 300);
    ASSERT_ROLE_IS(model.w, "param", 100, 0);
    assert_evaluates_to(model, 100);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

/* So many weights that a check of 16 bits for each would miss some. */
START_TEST(every_weight_written_in_place_carries_its_schedule_free_points_along)
{
    const size_t count = 1 << 20;
    const single model = new_single("schedule_free_sgd lr=1 beta1=0.5", NULL, count);
    take_steps(model, 2, 2); /* z = -4, the average is -3, and the weights are -3.5 */
    uint64_t seed = 1;
    float *written = random_floats(&seed, count), *expected = malloc(count * sizeof *expected);
    talweg_view view;
    OK(talweg_get_view(&view, model.w, "param"));
    CL_OK(clEnqueueWriteBuffer(talweg_device_queue(test_device()), view.buffer, CL_TRUE,
                               view.offset * sizeof *written, count * sizeof *written, written, 0,
                               NULL, NULL));
    for (size_t i = 0; i < count; i++)
        expected[i] = written[i] + 0.5F;
    ASSERT_ROLE(model.w, "average", expected, 3e-7);

    /* The third step takes the average a third of the way to z, which is 1 below it. */
    take_steps(model, 0, 1);
    for (size_t i = 0; i < count; i++)
        expected[i] = written[i] - 0.5F / 3;
    ASSERT_ROLE(model.w, "param", expected, 3e-7);
    free(written);
    free(expected);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(a_written_z_gives_the_average_before_any_step)
{
    const single model = start_at("schedule_free_sgd beta1=0.5", 1);
    fill_role(model.w, "z", 3);
    ASSERT_ROLE_IS(model.w, "average", -1, 0); /* 1 is halfway */
    assert_evaluates_to(model, -1);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

/* Its estimate is of the distance that its own steps have covered. */
START_TEST(prodigy_does_not_take_new_weights_for_progress)
{
    const single untouched = start_at("prodigy", 0), model = start_at("prodigy", 0);
    take_steps(untouched, 1, 1);
    take_steps(model, 1, 1);
    if (_i) {
        write_in_place(model.w, 0, SIZE, -0.5F);
        ASSERT_ROLE_IS(model.w, "p0", -0.5F - read_first(untouched.w, "param"), 0);
    } else {
        fill_role(model.w, "param", -0.5F);
        ASSERT_ROLE_IS(model.w, "p0", -0.5F, 0);
    }
    take_steps(untouched, 1, 5);
    take_steps(model, 1, 5);
    ck_assert_float_gt(read_first(model.w, "d"), 1e-6F);
    ck_assert_float_lt(read_first(model.w, "d"), 1.1F * read_first(untouched.w, "d"));
    OK(talweg_optimizer_destroy(untouched.opt));
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

/* A framework resumes a run that it saved during a swap: it writes the training weights and the
 * state, swaps in, and loads the model, which has the saved average. */
START_TEST(a_saved_average_is_no_write_although_its_offset_has_rounded)
{
    static const struct {
        const char *spec, *role;
        float state;
        bool is_exact;
    } cases[] = {{"nag", "iterate", 1e-3F},
                 {"schedule_free_sgd beta1=0.5", "z", 2 - 1e-3F},
                 {"nag ema=0.9", "average", 1e-3F, true}};
    const single model = start_at(cases[_i].spec, 1);
    take_steps(model, 0, 1);
    fill_role(model.w, cases[_i].role, cases[_i].state);
    const float saved = cases[_i].is_exact ? nextafterf(1e-3F, 1) : 1e-3F;

    OK(talweg_swap_in_average(model.opt));
    ck_assert(read_first(model.w, "param") != saved);
    write_in_place(model.w, 0, SIZE, saved);
    OK(talweg_swap_out_average(model.opt));
    ASSERT_ROLE_IS(model.w, "param", cases[_i].is_exact ? saved : 1, 0);

    /* 16 ulp of the training weight are a write. */
    const float written = saved + 16 * FLT_EPSILON;
    OK(talweg_swap_in_average(model.opt));
    write_in_place(model.w, 0, SIZE, written);
    OK(talweg_swap_out_average(model.opt));
    ASSERT_ROLE_IS(model.w, "param", written, 0);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

/* Weights of many sizes, so that offsets from them round. */
START_TEST(a_save_and_a_load_change_no_bit_of_later_steps)
{
    static const char *const specs[] = {"schedule_free_adamw lr=0.3", "prodigy d0=0.1"};
    const single runs[] = {new_single(specs[_i], NULL, 4096), new_single(specs[_i], NULL, 4096)};
    randomise(runs[0].opt, "param", 1);
    for (int step = 1; step < 10; step++) {
        train(runs[0].opt, step, step);
        if (step > 1) {
            train(runs[1].opt, step, step);
            assert_same_run(runs[1].opt, runs[0].opt);
        }
        OK(talweg_save(runs[step > 1].opt, RUN));
        OK(talweg_load(runs[1].opt, RUN));
    }
    OK(talweg_optimizer_destroy(runs[0].opt));
    OK(talweg_optimizer_destroy(runs[1].opt));
}
END_TEST

/* PyTorch's SGD(nesterov=True) has no second copy, and its parameters are the point ahead. */
START_TEST(a_clamp_acts_on_nag_as_on_pytorchs_form)
{
    const single model = start_at("nag lr=0.125 momentum=0.5", 1);
    float w = 1, momentum = 0;
    for (int step = 0; step < 6; step++) {
        take_steps(model, 1, 1);
        momentum = 0.5F * momentum + 1;
        w -= 0.125F * (1 + 0.5F * momentum);
        ASSERT_ROLE_IS(model.w, "param", w, 0);
        write_in_place(model.w, 0, SIZE, w = fmaxf(w, 0.5F));
    }
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(weights_written_during_a_swap_stay_and_the_others_come_back)
{
    talweg_optimizer *opt = new_optimizer(_i ? "schedule_free_adamw" : "nag lr=0.1 ema=0.9");
    const single best = {opt, add_vector(opt, "best", SIZE, NULL)};
    const single other = {opt, add_vector(opt, "other", SIZE, NULL)};
    OK(talweg_allocate(opt));
    fill_role(other.w, "grad", 1);
    take_steps(best, 1, 5);
    const float trained = read_first(other.w, "param"), average = read_first(other.w, "average");
    ck_assert(average != trained);

    OK(talweg_swap_in_average(opt));
    write_in_place(best.w, 0, SIZE, 7);
    OK(talweg_swap_out_average(opt));
    ASSERT_ROLE_IS(best.w, "param", 7, 0);
    ASSERT_ROLE_IS(best.w, "average", 7, 0);
    ASSERT_ROLE_IS(other.w, "param", trained, 0);
    ASSERT_ROLE_IS(other.w, "average", average, 0);
    OK(talweg_optimizer_destroy(opt));
}
END_TEST

/* As Embedding(max_norm=) does when it looks a row up. */
START_TEST(only_an_element_that_was_changed_during_a_swap_keeps_its_new_value)
{
    static const char *const specs[] = {"sgd lr=1 ema=0.999", "nag lr=0.1", "schedule_free_sgd",
                                        "asgd lr=1 t0=0 mean=true"};
    const single model = start_at(specs[_i], 0);
    take_steps(model, -1, 10);
    const char *const roles[] = {"param", "iterate", _i == 1 ? "iterate" : "average",
                                 _i == 2   ? "z"
                                 : _i == 3 ? "ax"
                                           : "param"};
    float *expected[COUNT(roles)];
    for (size_t i = 0; i < COUNT(roles); i++)
        (expected[i] = read_role(model.w, roles[i]))[SIZE - 1] = 0.25F;
    OK(talweg_swap_in_average(model.opt));
    write_in_place(model.w, SIZE - 1, 1, 0.25F);
    OK(talweg_swap_out_average(model.opt));
    for (size_t i = 0; i < COUNT(roles); i++) {
        ASSERT_ROLE(model.w, roles[i], expected[i], 0);
        free(expected[i]);
    }
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(an_average_that_was_rounded_to_16_bits_is_no_change)
{
    const single model = start_at("sgd lr=1 ema=0.999", 10);
    take_steps(model, 0, 1);
    fill_role(model.w, "average", 5.8F);
    OK(talweg_swap_in_average(model.opt));
    write_in_place(model.w, 0, 1, 5.8125F);     /* the nearest bf16 */
    write_in_place(model.w, 1, 1, 5.80078125F); /* the nearest f16 */
    write_in_place(model.w, 2, 1, 5.81F);
    OK(talweg_swap_out_average(model.opt));
    float *param = read_role(model.w, "param");
    ASSERT_NEAR(param, FLOATS(10, 10, 5.81F, 10), 4, 0);
    ck_assert_float_eq(read_first(model.w, "average"), 5.8F);
    free(param);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

/* The weights go from 0 to 1 in 10 steps, and then stay there. */
START_TEST(the_average_of_weights_that_rest_goes_on)
{
    enum {
        FROZEN,
        FROZEN_AND_VIEWED,
        MASKED
    };
    const single model =
        start_at(_i == MASKED ? "sgd lr=0.1 ema=0.99 ema_correction=false row_mask=true"
                              : "sgd lr=0.1 ema=0.99 ema_correction=false",
                 0);
    take_steps(model, -1, 10);
    talweg_view view = {0};
    if (_i == FROZEN_AND_VIEWED)
        OK(talweg_get_view(&view, model.w, "average"));
    if (_i == MASKED)
        fill_role(model.w, "row_mask", 0);
    else
        OK(talweg_freeze(model.w, true));
    take_steps(model, -1, 990);
    double expected = 0;
    for (int step = 1; step <= 1000; step++)
        expected += 0.01 * (fmin(step / 10.0, 1) - expected);
    float seen = 0;
    if (view.buffer) {
        CL_OK(clEnqueueReadBuffer(talweg_device_queue(test_device()), view.buffer, CL_TRUE,
                                  view.offset * sizeof seen, sizeof seen, &seen, 0, NULL, NULL));
        ck_assert_double_eq_tol(seen, expected, 4e-6);
    }
    ASSERT_ROLE_IS(model.w, "average", expected, 4e-6);
    OK(talweg_export(model.opt, RUN));
    talweg_checkpoint *file = open_checkpoint(RUN);
    OK(talweg_load_weights(model.opt, file, false));
    talweg_checkpoint_close(file);
    ASSERT_ROLE_IS(model.w, "param", expected, 4e-6);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(a_new_row_is_still_new_after_a_checkpoint)
{
    const single model = new_single("sgd ema=0.9", FLOATS(1), 1);
    take_steps(model, 0, 50);
    OK(talweg_select_rows(&model.w, 1, (int32_t[]){0, TALWEG_NEW_ROW}, 2, NULL));
    OK(talweg_save(model.opt, RUN));
    OK(talweg_load(model.opt, RUN));
    write_in_place(model.w, 1, 1, 5);
    take_steps(model, 0, 1);
    ASSERT_ROLE(model.w, "average", FLOATS(1, 5), 0);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(prodigy_has_one_estimate_for_as_long_as_any_tensor_has_stepped)
{
    talweg_optimizer *opt = new_optimizer("prodigy");
    const single first = {opt, add_vector(opt, "first", SIZE, NULL)};
    talweg_tensor *second = add_vector(opt, "second", SIZE, NULL);
    OK(talweg_allocate(opt));
    fill_role(second, "grad", 1);
    take_steps(first, 1, 10);
    const float d = read_first(first.w, "d");
    ck_assert_float_gt(d, 1e-5F);
    OK(talweg_reset_tensor(first.w));
    ASSERT_ROLE_IS(first.w, "d", d, 0);
    fill_role(first.w, "d", 0.25F);
    ASSERT_ROLE_IS(second, "d", 0.25F, 0);
    OK(talweg_reset_tensor(second));
    ASSERT_ROLE_IS(first.w, "d", 0, 0);

    take_steps(first, 1, 10);
    OK(talweg_remove_tensors((talweg_tensor *[]){first.w, second}, 2));
    talweg_tensor *next = add_vector(opt, "next", SIZE, NULL);
    OK(talweg_allocate(opt));
    ASSERT_ROLE_IS(next, "d", 0, 0);
    OK(talweg_optimizer_destroy(opt));
}
END_TEST

START_TEST(a_step_in_several_passes_advances_each_average_once)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1 mean=true");
    talweg_tensor *early = add_vector(opt, "early", 1, NULL),
                  *late = add_vector(opt, "late", 1, NULL);
    const single absent = {opt, add_vector(opt, "absent", 1, NULL)};
    OK(talweg_allocate(opt));
    REFUSED(talweg_step_resume(opt), TALWEG_INVALID, "no step is paused");
    fill_role(early, "grad", 1);
    fill_role(late, "grad", 1);
    take_steps(absent, 1, 2);
    OK(talweg_step_begin(opt));
    OK(talweg_step_tensor(early));
    OK(talweg_step_pause(opt));
    ASSERT_ROLE_IS(early, "average", -2, 1e-6);
    OK(talweg_step_resume(opt));
    REFUSED(talweg_step_tensor(early), TALWEG_INVALID, "has had its update");
    OK(talweg_step_tensor(late));
    OK(talweg_step_end(opt));
    REFUSED(talweg_step_resume(opt), TALWEG_INVALID, "no step is paused");
    ck_assert_uint_eq(stats_of(opt).step, 3);
    ASSERT_ROLE_IS(early, "average", -2, 1e-6);
    ASSERT_ROLE_IS(late, "average", -2, 1e-6);
    ASSERT_ROLE_IS(absent.w, "average", -5 / 3.0, 1e-6);
    OK(talweg_optimizer_destroy(opt));
}
END_TEST

START_TEST(loaded_weights_start_the_average_again)
{
    const single sevens = start_at("sgd", 7);
    OK(talweg_save(sevens.opt, RUN));
    const single model = start_at(_i ? "sgd lr=1 mean=true" : "sgd lr=1 ema=0.99", 0);
    take_steps(model, 0, 1000);
    talweg_checkpoint *file = open_checkpoint(RUN);
    OK(talweg_load_weights(model.opt, file, false));
    talweg_checkpoint_close(file);
    ASSERT_ROLE_IS(model.w, "average", 7, 0);

    /* The iterates 6 and 5 are all that it holds, even across a checkpoint. */
    take_steps(model, 1, 1);
    OK(talweg_save(model.opt, RUN));
    OK(talweg_load(model.opt, RUN));
    take_steps(model, 1, 1);
    ASSERT_ROLE_IS(model.w, "average", _i ? 5.5 : (0.99 * 6 + 5) / 1.99, 2e-6);
    OK(talweg_optimizer_destroy(model.opt));
    OK(talweg_optimizer_destroy(sevens.opt));
}
END_TEST

START_TEST(a_new_row_starts_from_what_the_caller_puts_there)
{
    static const char *const specs[] = {"nag", "sgd ema=0.9", "schedule_free_adamw"};
    talweg_optimizer *opt = new_optimizer(specs[_i]);
    const single model = {opt, add_vector(opt, "w", 1, NULL)};
    cl_mem one = new_buffer(FLOATS(1), sizeof(float));
    cl_mem two = new_buffer(FLOATS(1, 3), 2 * sizeof(float));
    OK(talweg_bind(model.w, "param", one, 0));
    OK(talweg_allocate(opt));
    take_steps(model, 0, 5);

    OK(talweg_select_rows(&model.w, 1, (int32_t[]){0, TALWEG_NEW_ROW}, 2, NULL));
    OK(talweg_bind(model.w, "param", two, 0));
    for (int steps = 0; steps < 2; steps++) {
        take_steps(model, 0, steps);
        ASSERT_ROLE(model.w, "param", FLOATS(1, 3), 0);
        ASSERT_ROLE(model.w, _i ? "average" : "iterate", FLOATS(1, 3), 0);
    }
    OK(talweg_optimizer_destroy(opt));
    clReleaseMemObject(one);
    clReleaseMemObject(two);
}
END_TEST

START_TEST(a_users_slow_weights_move_with_the_parameters)
{
    const talweg_rule slow = {
        .name = "slow",
        .source = "vec rule_update(vec w, vec g, State *s, Options o)\n"
                  "{ return s->slow = 0.5F * (s->slow + w - o.lr * g); }",
        .slots = (const talweg_slot[]){{"slow", TALWEG_ITERATE}, {0}},
    };
    OK(talweg_register_rule(test_device(), &slow));
    const single model = start_at("slow lr=1", 1);
    take_steps(model, 1, 1);
    write_in_place(model.w, 0, SIZE, 8);
    take_steps(model, 1, 1);
    ASSERT_ROLE_IS(model.w, "param", 7.5, 0);
    ASSERT_ROLE_IS(model.w, "slow", 7.5, 0);
    talweg_view view;
    REFUSED(talweg_get_view(&view, model.w, "slow"), TALWEG_INVALID, "use talweg_read");
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_test(small, a_clamp_acts_on_nag_as_on_pytorchs_form);
    tcase_add_loop_test(small, weights_written_during_a_swap_stay_and_the_others_come_back, 0, 2);
    tcase_add_loop_test(small, only_an_element_that_was_changed_during_a_swap_keeps_its_new_value,
                        0, 4);
    tcase_add_test(small, a_step_in_several_passes_advances_each_average_once);
    TCase *tests = add_folder_case(suite, "truth", NULL);
    tcase_add_loop_test(tests, a_write_in_place_holds, 0, COUNT(with_copies));
    tcase_add_test(tests, every_weight_written_in_place_carries_its_schedule_free_points_along);
    tcase_add_test(tests, a_written_z_gives_the_average_before_any_step);
    tcase_add_loop_test(tests, prodigy_does_not_take_new_weights_for_progress, 0, 2);
    tcase_add_loop_test(tests, a_saved_average_is_no_write_although_its_offset_has_rounded, 0, 3);
    tcase_add_loop_test(tests, a_save_and_a_load_change_no_bit_of_later_steps, 0, 2);
    tcase_add_loop_test(tests, loaded_weights_start_the_average_again, 0, 2);
    tcase_add_loop_test(tests, a_new_row_starts_from_what_the_caller_puts_there, 0, 3);
    tcase_add_test(tests, an_average_that_was_rounded_to_16_bits_is_no_change);
    tcase_add_loop_test(tests, the_average_of_weights_that_rest_goes_on, 0, 3);
    tcase_add_test(tests, a_new_row_is_still_new_after_a_checkpoint);
    tcase_add_test(tests, prodigy_has_one_estimate_for_as_long_as_any_tensor_has_stepped);
    tcase_add_test(tests, a_users_slow_weights_move_with_the_parameters);
}
