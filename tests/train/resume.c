#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "fixture.h"

#define MODEL "--hidden 16 --batch 2 --json "
#define SCHEDULED                                                                                  \
    MODEL "--optimizer 'adam schedule=cosine total_steps=900 end_factor=0.1 micro_batches=2' "
#define WHOLE "--checkpoint whole.safetensors --log whole.csv "
#define PARTS "--checkpoint parts.safetensors --log parts.csv "

static void append(const char *path, const char *text)
{
    FILE *file = fopen(path, "a");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

/* The logs may differ in their last column, the seconds. */
static void check_same_ending(void)
{
    ck_assert(same_bytes("whole.safetensors", "parts.safetensors"));
    FILE *whole = fopen("whole.csv", "r"), *parts = fopen("parts.csv", "r");
    ck_assert(whole && parts);
    char want[256], got[256];
    while (fgets(want, sizeof want, whole)) {
        ck_assert(fgets(got, sizeof got, parts) && strchr(got, ','));
        *strrchr(want, ',') = *strrchr(got, ',') = '\0';
        ck_assert_str_eq(got, want);
    }
    ck_assert_int_eq(getc(parts), EOF);
    fclose(whole);
    fclose(parts);
}

static unsigned long last_epoch_in(const char *output)
{
    unsigned long epoch = 0;
    while ((output = strstr(output + 1, "\nepoch ")))
        epoch = strtoul(output + strlen("\nepoch "), NULL, 10);
    return epoch;
}

static const int signals[] = {SIGKILL, SIGINT, SIGTERM};

START_TEST(a_run_that_is_stopped_twice_ends_with_the_same_bits)
{
    stop_train(signals[_i], "epoch 2/", SCHEDULED PARTS "--epochs 100000");
    const char *output =
        stop_train(signals[_i], "test accuracy", SCHEDULED PARTS "--epochs 100000 --resume");
    if (signals[_i] != SIGKILL)
        HOLDS(output, "saved      parts.safetensors at epoch");
    const unsigned long epochs = last_epoch_in(output) + 2;

    char arguments[256];
    snprintf(arguments, sizeof arguments, SCHEDULED PARTS "--epochs %lu --resume", epochs);
    ck_assert_ptr_null(strstr(run_train(0, arguments), "epoch 1/"));
    snprintf(arguments, sizeof arguments, SCHEDULED WHOLE "--epochs %lu", epochs);
    run_train(0, arguments);
    check_same_ending();
}
END_TEST

START_TEST(ctrl_c_saves_in_the_middle_of_an_epoch)
{
    write_idx("train-images-idx3-ubyte", 0, 4000, SIDE);
    write_idx("train-labels-idx1-ubyte", 0, 4000, 0);
    const char *output = stop_train(SIGINT, "optimizer", MODEL PARTS "--epochs 1");
    HOLDS(output, "saved      parts.safetensors at epoch 1, step");
    train_says(0, MODEL PARTS "--epochs 1 --resume", "resumed    parts.safetensors at epoch 1");
    run_train(0, MODEL WHOLE "--epochs 1");
    check_same_ending();
}
END_TEST

START_TEST(options_come_back_and_rows_past_the_checkpoint_go)
{
    run_train(0, SCHEDULED WHOLE "--epochs 2");
    run_train(0, SCHEDULED PARTS "--epochs 1");
    append("parts.csv", "2,90,1,1,1,1,0,1\n3,1");
    run_train(0, SCHEDULED PARTS "--epochs 2 --resume");
    check_same_ending();
    train_says(0, MODEL PARTS "--epochs 3 --resume", "micro_batches=2");
}
END_TEST

START_TEST(more_epochs_stretch_a_schedule_that_ends_with_the_run)
{
    run_train(0, MODEL WHOLE "--epochs 2 --optimizer 'adam schedule=cosine'");
    run_train(0, MODEL PARTS "--epochs 2 --optimizer 'adam schedule=cosine'");
    run_train(0, MODEL WHOLE "--epochs 5 --resume --optimizer 'adam schedule=cosine'");
    const char *output = run_train(0, MODEL PARTS "--epochs 5 --resume");
    HOLDS(output, "loaded     group \"default\": schedule changed from constant to cosine\n");
    HOLDS(output, "optimizer  adam schedule=cosine total_steps=225\n");
    ck_assert_double_eq(train_result(MODEL PARTS "--epochs 6 --resume", "test_loss"),
                        train_result(MODEL WHOLE "--epochs 6 --resume", "test_loss"));
    train_says(0, MODEL PARTS "--epochs 7 --resume", "total_steps=315\n");
}
END_TEST

START_TEST(the_biases_schedule_stretches_too_and_a_given_end_stays)
{
    run_train(0, MODEL WHOLE "--epochs 1 --optimizer 'adam schedule=linear total_steps=45'");
    train_says(0, MODEL WHOLE "--epochs 2 --resume", "adam schedule=linear total_steps=45\n");
    run_train(0, MODEL PARTS "--epochs 1 --optimizer 'adam schedule=linear' --bias-optimizer sgd");
    train_says(1, MODEL PARTS "--epochs 2 --resume", "--bias-optimizer");
    const char *output = run_train(0, MODEL PARTS "--epochs 2 --resume --bias-optimizer sgd");
    HOLDS(output, "optimizer  adam schedule=linear total_steps=90\n");
    HOLDS(output, "biases     sgd schedule=linear total_steps=90\n");
}
END_TEST

START_TEST(resuming_a_finished_run_gives_its_result_again)
{
    const double loss = train_result(MODEL WHOLE "--epochs 2", "test_loss");
    run_train(0, MODEL PARTS "--epochs 2");
    ck_assert_double_eq(train_result(MODEL PARTS "--epochs 2 --resume", "test_loss"), loss);
    check_same_ending();
}
END_TEST

START_TEST(a_refused_run_leaves_the_checkpoint_and_the_log)
{
    run_train(0, MODEL WHOLE "--epochs 2");
    run_train(0, MODEL PARTS "--epochs 2");
    train_says(1, MODEL PARTS, "add --resume");
    train_says(1, MODEL PARTS "--resume --seed 2", "--batch 2 --seed 1 --sam 0;");
    train_says(1, MODEL PARTS "--resume --batch 3", "--batch 2 --seed 1 --sam 0;");
    train_says(1, MODEL PARTS "--resume --sam 0.1", "--batch 2 --seed 1 --sam 0;");
    train_says(1, MODEL PARTS "--resume --epochs 1", "raise --epochs");
    train_says(1, MODEL PARTS "--resume --hidden 8", "fc1.weight");
    train_says(1, MODEL PARTS "--resume --optimizer sgd", "adam");
    train_says(1, MODEL PARTS "--resume --log ./parts.safetensors", "is not a log");
    train_says(1, MODEL PARTS "--resume --checkpoint " TESTS_DIR "/checkpoint/format1.safetensors",
               "a file that talweg-train saved");
    write_idx("train-images-idx3-ubyte", 0, 80, SIDE);
    write_idx("train-labels-idx1-ubyte", 0, 80, 0);
    train_says(1, MODEL PARTS "--resume", "90 training images, not 80");
    check_same_ending();
}
END_TEST

START_TEST(each_rule_ends_with_the_same_bits)
{
    const char *const runs[] = {WHOLE "--epochs 2", PARTS "--epochs 1",
                                PARTS "--epochs 2 --resume"};
    for (size_t i = 0; i < COUNT(runs); i++) {
        char arguments[256];
        snprintf(arguments, sizeof arguments, MODEL "--optimizer '%s lr=0.01' %s",
                 talweg_rule_at(NULL, _i)->name, runs[i]);
        run_train(0, arguments);
    }
    check_same_ending();
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_data_case(suite, "resume", "");
    tcase_add_loop_test(tests, a_run_that_is_stopped_twice_ends_with_the_same_bits, 0,
                        COUNT(signals));
    tcase_add_test(tests, ctrl_c_saves_in_the_middle_of_an_epoch);
    tcase_add_test(tests, options_come_back_and_rows_past_the_checkpoint_go);
    tcase_add_test(tests, more_epochs_stretch_a_schedule_that_ends_with_the_run);
    tcase_add_test(tests, the_biases_schedule_stretches_too_and_a_given_end_stays);
    tcase_add_test(tests, resuming_a_finished_run_gives_its_result_again);
    tcase_add_test(tests, a_refused_run_leaves_the_checkpoint_and_the_log);
    tcase_add_loop_test(add_data_case(suite, "rules", "large"), each_rule_ends_with_the_same_bits,
                        0, rule_count());
}
