/* talweg-train: a multilayer perceptron on Fashion-MNIST. The data, both passes and the optimizer
 * stay on the device. */
#include <stdlib.h>

#include "checkpoint.h"
#include "interrupt.h"
#include "ranks.h"
#include "report.h"

enum {
    STEPS_PER_WAIT = 32, /* how far the host runs ahead of the device */
    EXIT_USAGE = 2
};

static bool take_steps(trainer *run, position *at)
{
    do
        TRY(trainer_step(run, at->steps++));
    while (at->steps % STEPS_PER_WAIT != 0 && !ends_epoch(run, *at));
    score total = {at->loss};
    TRY(trainer_wait(run, &total));
    at->loss = total.loss;
    return true;
}

/* Takes the steps that the epoch has left, or fewer if interrupted. */
static bool train_epoch(double *seconds_per_epoch, trainer *run, const report *out, position *at)
{
    const double start = now();
    const uint64_t first = at->steps;
    TRY(samples_shuffle(&run->train, run->settings->seed, at->epoch));
    do {
        TRY(take_steps(run, at));
        report_progress(out, *at);
    } while (!ends_epoch(run, *at) && !interrupt_pending());
    const double share = (double)(at->steps - first) / (double)run->steps_per_epoch;
    *seconds_per_epoch = (now() - start) / share;
    return true;
}

static bool ends_run(const trainer *run, position at)
{
    return ends_epoch(run, at) && at.epoch == run->settings->epochs;
}

static bool test_epoch(epoch_result *result, trainer *run, position at)
{
    score total = {0};
    TRY(trainer_test(run, &total));
    result->epoch = at.epoch;
    result->train_loss = mean_loss(run, at);
    result->test_loss = total.loss / (double)run->test.count;
    result->test_accuracy = total.correct / (double)run->test.count;
    TRY_TALWEG(talweg_stats_read(&result->stats, run->opt, NULL));
    /* A short run ends before the library would report this. */
    if (ends_run(run, at) && result->stats.step == 0)
        return FAIL("every step was skipped, since its gradient norm was not finite or above "
                    "skip_norm; the last was %.3g",
                    result->stats.grad_norm);
    return check_converging(run, result->train_loss, result->test_loss, ends_run(run, at));
}

static bool run_epochs(trainer *run, report *out, position at)
{
    epoch_result result = {0};
    if (ends_run(run, at))
        return test_epoch(&result, run, at) && report_summary(out, &result);
    TRY(trainer_warm_up(run));
    do {
        if (ends_epoch(run, at))
            at = (position){at.epoch + 1};
        TRY(train_epoch(&result.seconds, run, out, &at));
        if (ends_epoch(run, at))
            TRY(test_epoch(&result, run, at) && report_epoch(out, &result));
        TRY(checkpoint_save(run, at));
    } while (!ends_run(run, at) && !interrupt_pending());
    return ends_run(run, at) ? report_summary(out, &result) : report_interruption(out, at);
}

static bool begin(position *start, trainer *run, report *out)
{
    TRY(checkpoint_begin(start, run));
    if (run->settings->checkpoint)
        interrupt_defer();
    return report_open(out, run, *start);
}

static bool train(const settings *given)
{
    trainer run;
    position start;
    report out = {0};
    const bool ok =
        trainer_open(&run, given) && begin(&start, &run, &out) && run_epochs(&run, &out, start);
    if (!ok)
        ranks_fail();
    report_close(&out);
    trainer_close(&run);
    return ok;
}

static int run_command(int argc, char **argv)
{
    settings given;
    if (!settings_parse(&given, argc, argv)) {
        ranks_fail();
        return EXIT_USAGE;
    }
    if (given.help) {
        print_help();
        return EXIT_SUCCESS;
    }
    return (given.list_devices ? list_devices() : train(&given)) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    if (!ranks_start())
        return EXIT_FAILURE;
    const int status = run_command(argc, argv);
    ranks_stop();
    if (status == EXIT_SUCCESS)
        interrupt_deliver();
    return status;
}
