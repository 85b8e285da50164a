/* adaptive_clip. Under "sgd lr=1", a step moves the weights by the clipped gradient. */
#include <math.h>
#include <stdlib.h>

#include "checkpoint/runs.h"
#include "rows/table.h"

#define CLIPPED "sgd lr=1 adaptive_clip=2"

/* The length of the step for a gradient of this norm, on a tensor of two elements. */
static double stride_for(single model, float norm)
{
    fill_role(model.w, "param", 0);
    step_with(model, FLOATS(0.6F * norm, -0.8F * norm));
    return -read_first(model.w, "param") / 0.6;
}

#define ASSERT_STRIDE(model, norm, expected)                                                       \
    ck_assert_double_le(fabs(stride_for(model, norm) - (expected)), 1e-5 * (expected))

static talweg_progress progress_of(single model)
{
    talweg_progress progress;
    OK(talweg_get_progress(&progress, model.opt, 1));
    return progress;
}

/* The norms 4 and 8 have the shares 1 and 3/4, which makes 7. Then 14 with 3/5 makes 11.2. */
START_TEST(a_gradient_is_clipped_to_a_multiple_of_the_average_at_any_scale)
{
    const float unit = (const float[]){1, 1e-30F, 1e30F}[_i];
    const single model = new_single(CLIPPED, NULL, 2);
    ASSERT_STRIDE(model, 4 * unit, fmin(4 * unit, 1));
    ASSERT_STRIDE(model, 4000 * unit, 8 * unit);
    ASSERT_STRIDE(model, 4000 * unit, 14 * unit);
    ASSERT_STRIDE(model, 22 * unit, 22 * unit);
    ck_assert_double_eq_tol(progress_of(model).clip_average / unit, (11.2 + 22) / 2, 1e-4);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(the_decay_settles_at_99_percent)
{
    const single model = new_single(CLIPPED, NULL, 2);
    OK(talweg_set_clip_average(model.w, 100, 5000));
    ASSERT_STRIDE(model, 1000, 200);
    ASSERT_STRIDE(model, 1000, 202);
    REFUSED(talweg_set_clip_average(model.w, 0, 1), TALWEG_INVALID, "above 0");
    REFUSED(talweg_set_clip_average(model.w, NAN, 1), TALWEG_INVALID, "finite");
    OK(talweg_reset_tensor(model.w));
    ASSERT_STRIDE(model, 1000, 1);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(neither_zeros_nor_a_first_spike_spoil_the_average)
{
    const single model = new_single(CLIPPED, NULL, 2);
    ASSERT_STRIDE(model, 0, 0);
    ASSERT_STRIDE(model, 4000, 1);
    ASSERT_STRIDE(model, 4, 4); /* so the first counts as 8, and the average is 5 */
    ASSERT_STRIDE(model, 0, 0);
    ASSERT_STRIDE(model, 4000, 10);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_gradient_that_is_not_finite_moves_nothing)
{
    const single model = new_single(CLIPPED, NULL, 2);
    step_with(model, FLOATS(3, 4));
    step_with(model, FLOATS(INFINITY, 1e6F));
    REFUSED(talweg_wait(model.opt), TALWEG_NONFINITE, "2 elements");
    ASSERT_ROLE(model.w, "param", FLOATS(-0.6F, -0.8F), 1e-6);
    ASSERT_STRIDE(model, 1000, 10);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(it_follows_the_loss_scale_and_the_global_clip_and_ignores_skipped_steps)
{
    const single model =
        new_single(CLIPPED " loss_scale=8 micro_batches=2 clip_norm=6 skip_norm=100", NULL, 2);
    ASSERT_STRIDE(model, 16 * 50, 1); /* and the average starts at 6 */
    ASSERT_STRIDE(model, 16 * 200, 0);
    OK(talweg_configure(model.opt, NULL, "loss_scale=off clip_norm=off skip_norm=off"));
    ASSERT_STRIDE(model, 2 * 50, 12);
    OK(talweg_configure(model.opt, NULL, "adaptive_clip=off"));
    ASSERT_STRIDE(model, 2 * 50, 50);
    OK(talweg_configure(model.opt, NULL, "adaptive_clip=2"));
    ASSERT_STRIDE(model, 2 * 900, 1);
    REFUSED(talweg_set(model.opt, NULL, "adaptive_clip", 1), TALWEG_INVALID, "adaptive_clip");
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_checkpoint_keeps_the_average)
{
    const single saved = new_single(CLIPPED, NULL, 2), resumed = new_single(CLIPPED, NULL, 2);
    ASSERT_STRIDE(saved, 0.1F, 0.1);
    ASSERT_STRIDE(saved, 0.13F, 0.13);
    OK(talweg_save(saved.opt, "saved"));
    OK(talweg_load(resumed.opt, "saved"));
    ck_assert_double_eq(stride_for(resumed, 9), stride_for(saved, 9));
    ck_assert_double_eq(stride_for(resumed, 9), stride_for(saved, 9));
    forge("saved", "clip_average\\\":\\\"0", "clip_average\\\":\\\"-");
    REFUSED(talweg_load(resumed.opt, RUN), TALWEG_BAD_FILE, "clip_average");
    talweg_optimizer_destroy(saved.opt);
    talweg_optimizer_destroy(resumed.opt);
}
END_TEST

START_TEST(a_sparse_gradient_is_clipped_by_its_summed_rows)
{
    const single model = new_table(CLIPPED " sparse=true", 3, 1);
    give_rows(model.w, ROWS(0, 0), FLOATS(1, 1.5F), 2);
    OK(talweg_step(model.opt));
    OK(talweg_step_begin(model.opt));
    give_rows(model.w, ROWS(1, 2, 1), FLOATS(100, 400, 200), 3);
    OK(talweg_step_tensor(model.w));
    OK(talweg_step_end(model.opt));
    ASSERT_ROLE(model.w, "param", FLOATS(-1, -3, -4), 1e-6);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

static const char *const specs[] = {
    "sgd",     "adamw state_dtype=q8", "lamb", "adafactor", "muon", "soap",
    "prodigy", "schedule_free_sgd",
};

/* The second gradient is the first one times 1,024, so clipping leaves the first one times 2. The
 * tensor "free" is in a group without clipping, and "calm" has no spike. */
static talweg_optimizer *run_with_spike(const char *spec, const char *clipping, bool by_tensor)
{
    talweg_optimizer *opt = new_optimizer(spec);
    OK(talweg_add_group(opt, "clipped", clipping));
    add_table(opt, "spiky", 17, 1013, "clipped");
    add_table(opt, "calm", 3, 7, "clipped");
    add_table(opt, "free", 3, 7, NULL);
    OK(talweg_allocate(opt));
    const float growth[] = {clipping ? 1024 : 2, 1, 1024};
    for (int step = 0; step < 2; step++) {
        for (size_t t = 0; t < COUNT(growth); t++) {
            talweg_tensor *tensor = talweg_tensor_at(opt, t);
            const size_t count = role_size(tensor, "grad");
            float *grad = random_floats(&(uint64_t){t}, count);
            for (size_t i = 0; i < count; i++)
                grad[i] *= (step > 0 ? growth[t] : 1) / 128; /* the first has a norm below 1 */
            write_role(tensor, "grad", grad);
            free(grad);
        }
        OK(by_tensor ? talweg_step_begin(opt) : talweg_step(opt));
        for (size_t t = 0; by_tensor && t < COUNT(growth); t++)
            OK(talweg_step_tensor(talweg_tensor_at(opt, t)));
        OK(by_tensor ? talweg_step_end(opt) : TALWEG_OK);
    }
    return opt;
}

START_TEST(the_rule_sees_each_tensors_own_clipped_gradient)
{
    talweg_optimizer *by_hand = run_with_spike(specs[_i], NULL, false);
    for (int by_tensor = 0; by_tensor < 2; by_tensor++) {
        talweg_optimizer *opt = run_with_spike(specs[_i], "adaptive_clip=2", by_tensor);
        for (size_t t = 0; talweg_tensor_at(opt, t); t++) {
            float *expected = read_role(talweg_tensor_at(by_hand, t), "param");
            ASSERT_ROLE(talweg_tensor_at(opt, t), "param", expected, 1e-4 * fabsf(expected[0]));
            free(expected);
        }
        OK(talweg_optimizer_destroy(opt));
    }
    talweg_optimizer_destroy(by_hand);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_loop_test(small, a_gradient_is_clipped_to_a_multiple_of_the_average_at_any_scale, 0,
                        3);
    tcase_add_test(small, a_gradient_that_is_not_finite_moves_nothing);

    TCase *usual = add_folder_case(suite, "usual", "");
    tcase_add_test(usual, the_decay_settles_at_99_percent);
    tcase_add_test(usual, neither_zeros_nor_a_first_spike_spoil_the_average);
    tcase_add_test(usual, it_follows_the_loss_scale_and_the_global_clip_and_ignores_skipped_steps);
    tcase_add_test(usual, a_checkpoint_keeps_the_average);
    tcase_add_test(usual, a_sparse_gradient_is_clipped_by_its_summed_rows);
    tcase_add_loop_test(usual, the_rule_sees_each_tensors_own_clipped_gradient, 0, 1);

    tcase_add_loop_test(add_case(suite, "large", "large"),
                        the_rule_sees_each_tensors_own_clipped_gradient, 1, COUNT(specs));
}
