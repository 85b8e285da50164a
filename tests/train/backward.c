/* --step-in-backward, against runs that take whole steps. */
#include <stdio.h>
#include <unistd.h>

#include "fixture.h"
#include "train/trainer.h"

#define MODEL "--hidden 16,24 --batch 20 "
#define IN_BACKWARD "--step-in-backward "

static void run_with(const char *flags, const char *optimizer)
{
    char arguments[512];
    snprintf(arguments, sizeof arguments, MODEL "%s %s", flags, optimizer);
    run_train(0, arguments);
}

/* The second run is stopped and resumed, and its file must still be the first's. */
static void check_same_bits(const char *optimizer)
{
    run_with("--checkpoint whole --epochs 2", optimizer);
    run_with(IN_BACKWARD "--checkpoint parts --epochs 1", optimizer);
    run_with(IN_BACKWARD "--checkpoint parts --epochs 2 --resume", optimizer);
    ck_assert_msg(same_bytes("whole", "parts"), "%s", optimizer);
}

static const char *const optimizers[] = {
    "--optimizer 'adam lr=0.03 schedule=cosine total_steps=10 clip_value=0.01 zero_grad=true'",
    "--optimizer 'adamw param_dtype=bf16 grad_dtype=bf16 master=none state_dtype=q8 ema=0.9' "
    "--bias-optimizer 'sgd lr=0.1 param_dtype=f32 grad_dtype=f16 master=split state_dtype=f32'",
};

START_TEST(it_ends_with_the_bits_of_whole_steps)
{
    check_same_bits(optimizers[_i]);
}
END_TEST

/* Rules that sum over a tensor or over the model, or that keep weights of their own. */
static const char *const rules[] = {"lamb", "adafactor", "normuon", "prodigy",
                                    "schedule_free_adamw"};

START_TEST(so_does_each_kind_of_rule)
{
    char optimizer[128];
    snprintf(optimizer, sizeof optimizer, "--optimizer %s", rules[_i]);
    check_same_bits(optimizer);
}
END_TEST

START_TEST(all_gradients_lie_in_one_buffer_of_the_largest_size)
{
    const settings given = {.optimizer = "adam",
                            .epochs = 1,
                            .batch = 20,
                            .hidden_count = 2,
                            .hidden = {16, 24},
                            .step_in_backward = true};
    trainer run;
    ck_assert(trainer_open(&run, &given));
    talweg_tensor *tensor;
    for (size_t t = 0; (tensor = talweg_tensor_at(run.opt, t)); t++) {
        talweg_view view;
        OK(talweg_get_view(&view, tensor, "grad"));
        ck_assert_ptr_eq(view.buffer, run.model.shared_gradient);
    }
    size_t bytes;
    ck_assert_int_eq(
        clGetMemObjectInfo(run.model.shared_gradient, CL_MEM_SIZE, sizeof bytes, &bytes, NULL),
        CL_SUCCESS);
    ck_assert_uint_eq(bytes, sizeof(float) * 16 * 24);
    trainer_close(&run);
}
END_TEST

/* The model has 82,391 parameters, and its largest tensor 40,000. */
START_TEST(it_shows_the_memory_that_it_saves)
{
    train_says(0, IN_BACKWARD "--hidden 200,200,197 --batch 20 --epochs 1",
               "gradients  0.16 MB in one buffer, in place of 0.33 MB\n");
}
END_TEST

static const struct {
    int status;
    const char *arguments, *words;
} refused[] = {
    {2, "--sam 0.05", "--sam needs"},
    {1, "--optimizer 'adam micro_batches=2'", "micro_batches needs"},
    {1, "--optimizer 'adam clip_norm=1'", "clip_norm needs"},
    {1, "--optimizer 'adam skip_norm=1'", "skip_norm needs"},
    {1, "--optimizer 'adam skip_nonfinite=true'", "skip_nonfinite needs"},
    {1, "--optimizer 'adam loss_scale=1024'", "loss_scale needs"},
    {1, "--optimizer 'adam loss_scale=dynamic'", "loss_scale needs"},
};

START_TEST(what_needs_all_gradients_is_refused_before_any_file_is_written)
{
    char arguments[256];
    snprintf(arguments, sizeof arguments, IN_BACKWARD "--checkpoint run --log run.csv %s",
             refused[_i].arguments);
    train_says(refused[_i].status, arguments, refused[_i].words);
    ck_assert(access("run", F_OK) != 0 && access("run.csv", F_OK) != 0);
}
END_TEST

START_TEST(so_is_an_option_that_comes_from_the_checkpoint)
{
    run_with("--checkpoint run --epochs 1", "--optimizer 'adam clip_norm=1'");
    train_says(1, MODEL IN_BACKWARD "--checkpoint run --resume",
               "clip_norm needs all gradients at once, so it cannot go with --step-in-backward");
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_data_case(suite, "backward", "");
    tcase_add_loop_test(tests, it_ends_with_the_bits_of_whole_steps, 0, COUNT(optimizers));
    tcase_add_test(tests, all_gradients_lie_in_one_buffer_of_the_largest_size);
    tcase_add_test(tests, it_shows_the_memory_that_it_saves);
    tcase_add_loop_test(tests, what_needs_all_gradients_is_refused_before_any_file_is_written, 0,
                        COUNT(refused));
    tcase_add_test(tests, so_is_an_option_that_comes_from_the_checkpoint);
    tcase_add_loop_test(add_data_case(suite, "rules", "large"), so_does_each_kind_of_rule, 0,
                        COUNT(rules));
}
