#include <stdio.h>
#include <stdlib.h>

#include "fixture.h"

#define SMALL "--hidden 16 --batch 20 --json "

static const char *read_log(void)
{
    static char text[4096];
    FILE *file = fopen("run.csv", "r");
    ck_assert_ptr_nonnull(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

/* Row 0 is the header. */
static double logged(int row, int column)
{
    const char *text = read_log();
    for (int i = 0; i < row + column; i++) {
        text = strchr(text, i < row ? '\n' : ',');
        ck_assert_ptr_nonnull(text++);
    }
    return strtod(text, NULL);
}

START_TEST(it_learns_and_ends_with_json)
{
    ck_assert_double_eq(train_result(SMALL "--optimizer 'adam lr=0.03'", "test_accuracy"), 1);
    ck_assert_double_gt(train_result(SMALL "--epochs 1", "seconds_per_epoch"), 0);
}
END_TEST

START_TEST(a_container_without_nvidia_icd_is_told_what_to_do)
{
    setenv("OCL_ICD_VENDORS", POCL_ALONE, true);
    setenv("LD_PRELOAD", UNLISTED_CARD, true);
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0", true);
    train_says(0, SMALL "--epochs 1", "> /etc/OpenCL/vendors/nvidia.icd");
}
END_TEST

START_TEST(the_seed_alone_decides_the_result)
{
    const double loss = train_result(SMALL "--seed 7", "test_loss");
    ck_assert_double_eq(train_result(SMALL "--seed=7", "test_loss"), loss);
    ck_assert_double_ne(train_result(SMALL "--seed 8", "test_loss"), loss);
}
END_TEST

START_TEST(a_batch_larger_than_the_data_is_one_step)
{
    ck_assert_double_eq(train_result(SMALL "--batch 1000 --epochs 2", "steps"), 2);
}
END_TEST

START_TEST(biases_follow_their_own_spec)
{
    const double still = train_result(SMALL "--optimizer 'adam lr=0'", "test_loss");
    ck_assert_double_lt(
        train_result(SMALL "--optimizer 'adam lr=0' --bias-optimizer 'sgd lr=0.1'", "test_loss"),
        still);
}
END_TEST

START_TEST(a_schedule_spans_the_run_unless_told_otherwise)
{
    enum {
        STEP = 1,
        LR = 5
    };
    /* The last step of each epoch of 5 is 4/10 and 9/10 of the way, or 4/20 and 9/20. */
    run_train(0, SMALL "--epochs 2 --log run.csv --optimizer 'sgd lr=0.1 schedule=linear'");
    HOLDS(read_log(), "epoch,step,train_loss,test_loss,test_accuracy,lr,skipped,seconds\n1,5,");
    ck_assert_double_eq(logged(2, STEP), 10);
    ck_assert_double_eq_tol(logged(1, LR), 0.06, 1e-6);
    ck_assert_double_eq_tol(logged(2, LR), 0.01, 1e-6);
    run_train(0, SMALL "--epochs 2 --log run.csv "
                       "--optimizer 'sgd lr=0.1 schedule=linear, TOTAL_STEPS = 20'");
    ck_assert_double_eq_tol(logged(2, LR), 0.055, 1e-6);
    run_train(0, SMALL "--epochs 1 --optimizer 'sgd warmup_steps=100' "
                       "--bias-optimizer 'warmup_steps=0 schedule=cosine'");
}
END_TEST

START_TEST(a_refused_run_leaves_the_old_log)
{
    run_train(0, SMALL "--epochs 1 --log run.csv");
    run_train(1, SMALL "--log run.csv --optimizer adamm");
    ck_assert_double_eq(logged(1, 0), 1);
}
END_TEST

START_TEST(it_names_its_device_and_keeps_progress_off_a_pipe)
{
    const char *output = run_train(0, SMALL "--epochs 1");
    ck_assert_ptr_null(strpbrk(output, "\r\033"));
    char name[256];
    ck_assert_int_eq(sscanf(strstr(output, "device "), "device %255[^\n]", name), 1);
    train_says(0, "--list-devices", name);
    ck_assert_str_eq(name, talweg_device_name(test_device()));
}
END_TEST

START_TEST(help_lists_the_rules_and_needs_no_device)
{
    setenv("OCL_ICD_VENDORS", "/nonexistent", 1);
    train_says(0, "--help", "\n  rmsprop ");
    train_says(1, "", "pocl-opencl-icd");
}
END_TEST

static const struct {
    int status;
    const char *arguments, *words;
} mistakes[] = {
    {2, "--epochs 0", "--epochs takes a whole number from 1"},
    {2, "--epochs 1.5", "not \"1.5\""},
    {2, "--epochs", "--help"},
    {2, "--seed -1", "--seed takes"},
    {2, "--seed 18446744073709551616", "--seed takes"},
    {2, "--batch ''", "--batch takes"},
    {2, "--hidden 8,,8", "--hidden takes"},
    {2, "--hidden 1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1", "up to 15 widths"},
    {2, "--sam nan", "--sam takes"},
    {2, "--resume", "--resume needs --checkpoint"},
    {2, "--speed 3", "--speed"},
    {2, "--optimizer adam lr=0.1", "a spec goes in quotes"},
    {1, "--optimizer 'adam beta_1=0.9'", "use beta1 in place of \"beta_1\""},
    {1, "--optimizer ''", "rule"},
    {1, "--bias-optimizer adamm", "adamm"},
    {1, "--device 'no such card'", "no such card"},
    {1, "--hidden 1000000,1000000", "lower --hidden or --batch"},
    {1, "--log missing/run.csv", "cannot write missing/run.csv"},
    {1, "--checkpoint missing/run.safetensors", "missing/run.safetensors"},
    {1, "--checkpoint run.safetensors --resume", "run.safetensors"},
    {1, "--log /dev/full", "No space left"},
    {1, "--optimizer 'sgd lr=1e30'", "training diverged"},
    {1, "--optimizer 'sgd lr=1e6'", "training diverged"},
    {1, "--optimizer 'adam lr=1e3' --batch 20", "where guessing gives 1.1"},
    {1, "--optimizer 'adam skip_norm=1e-9'", "every step was skipped"},
    {1, "--optimizer 'adam skip_norm=1e-9' --batch 1 --epochs 2", "skipped"},
};

START_TEST(a_mistake_is_named)
{
    train_says(mistakes[_i].status, mistakes[_i].arguments, mistakes[_i].words);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_data_case(suite, "command", "");
    tcase_add_test(tests, it_learns_and_ends_with_json);
    tcase_add_test(tests, the_seed_alone_decides_the_result);
    tcase_add_test(tests, a_batch_larger_than_the_data_is_one_step);
    tcase_add_test(tests, biases_follow_their_own_spec);
    tcase_add_test(tests, a_schedule_spans_the_run_unless_told_otherwise);
    tcase_add_test(tests, a_refused_run_leaves_the_old_log);
    tcase_add_test(tests, it_names_its_device_and_keeps_progress_off_a_pipe);
    tcase_add_test(tests, help_lists_the_rules_and_needs_no_device);
    tcase_add_loop_test(tests, a_mistake_is_named, 0, COUNT(mistakes));
    tcase_add_test(add_data_case(suite, "advice", "pocl"),
                   a_container_without_nvidia_icd_is_told_what_to_do);
}
