/* talweg-train: a multilayer perceptron on Fashion-MNIST. The data, both passes and the optimizer
 * stay on the device. */
#include <stdlib.h>

#include "report.h"

enum {
    STEPS_PER_WAIT = 32, /* how far the host runs ahead of the device */
    EXIT_USAGE = 2
};

static bool train_epoch(trainer *run, const report *out, epoch_result *result)
{
    const double start = now();
    score total = {0};
    TRY(samples_shuffle(&run->train, run->settings->seed, result->epoch));
    for (size_t step = 1; step <= run->steps_per_epoch; step++) {
        TRY(trainer_step(run, step - 1));
        if (step % STEPS_PER_WAIT != 0 && step != run->steps_per_epoch)
            continue;
        TRY(trainer_wait(run, &total));
        const span batch = samples_batch(&run->train, run->settings->batch, step - 1);
        result->train_loss = total.loss / (double)(batch.first + batch.count);
        report_progress(out, result->epoch, step, result->train_loss);
    }
    result->seconds = now() - start;
    return talweg_ok(talweg_stats_read(&result->stats, run->opt, NULL));
}

static bool test_epoch(trainer *run, epoch_result *result)
{
    score total = {0};
    TRY(trainer_test(run, &total));
    result->test_loss = total.loss / (double)run->test.count;
    result->test_accuracy = total.correct / (double)run->test.count;
    return true;
}

static bool run_epochs(trainer *run, report *out)
{
    TRY(trainer_warm_up(run));
    for (uint64_t epoch = 1; epoch <= run->settings->epochs; epoch++) {
        epoch_result result = {epoch};
        TRY(train_epoch(run, out, &result) && test_epoch(run, &result));
        TRY(report_epoch(out, &result));
    }
    return report_summary(out);
}

static bool train(const settings *given)
{
    trainer run;
    report out = {0};
    const bool ok = trainer_open(&run, given) && report_open(&out, &run) && run_epochs(&run, &out);
    report_close(&out);
    trainer_close(&run);
    return ok;
}

int main(int argc, char **argv)
{
    settings given;
    if (!settings_parse(&given, argc, argv))
        return EXIT_USAGE;
    if (given.help) {
        print_help();
        return EXIT_SUCCESS;
    }
    return (given.list_devices ? list_devices() : train(&given)) ? EXIT_SUCCESS : EXIT_FAILURE;
}
