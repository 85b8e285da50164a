#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <unistd.h>

#include "ranks.h"

/* The cursor stays at the start of the line, so that an error message covers the progress. */
static void show(const report *self, const char *line)
{
    if (self->on_terminal)
        fprintf(stderr, "\033[K%s\r", line);
}

static bool flush(void)
{
    return fflush(stdout) == 0 || FAIL("cannot write the output: %s", strerror(errno));
}

static bool describe_group(const trainer *run, const char *label, const char *group)
{
    const char *spec;
    TRY_TALWEG(talweg_get_spec(&spec, run->opt, group));
    printf("%-10s %s\n", label, spec);
    return true;
}

static bool describe_model(const trainer *run)
{
    uint64_t all, gradients;
    TRY_TALWEG(talweg_memory(&all, run->opt, NULL));
    TRY_TALWEG(talweg_memory(&gradients, run->opt, "grad"));
    printf("model      %zu", run->train.pixels);
    for (size_t i = 0; i < run->model.layer_count; i++)
        printf("-%zu", run->model.layers[i].outputs);
    printf(", %.2f MB of weights and state\n", 1e-6 * (double)(all - gradients));

    const gradient_bytes bytes = model_gradient_bytes(&run->model);
    if (run->model.shared_gradient)
        printf("gradients  %.2f MB in one buffer, in place of %.2f MB\n",
               1e-6 * (double)bytes.shared, 1e-6 * (double)bytes.apart);
    else
        printf("gradients  %.2f MB\n", 1e-6 * (double)bytes.apart);
    return true;
}

static bool describe(const trainer *run)
{
    printf("device     %s\n", talweg_device_name(run->engine.device));
    if (ranks_count() > 1)
        printf("ranks      %zu, each with a part of every batch and of the state\n", ranks_count());
    printf("data       %zu training and %zu test images, %zu steps an epoch\n", run->train.count,
           run->test.count, run->steps_per_epoch);
    return describe_model(run) && describe_group(run, "optimizer", NULL) &&
           (!run->bias_group || describe_group(run, "biases", run->bias_group));
}

static void print_position(const trainer *run, const char *label, position at)
{
    printf("%-10s %s at epoch %" PRIu64 ", step %" PRIu64 " of %zu\n", label,
           run->settings->checkpoint, at.epoch, at.steps, run->steps_per_epoch);
}

bool report_open(report *out, const trainer *run, position start)
{
    const bool leads = ranks_mine() == 0;
    *out = (report){run, leads && isatty(STDERR_FILENO)};
    TRY(log_open(&out->log, leads ? run->settings->log : NULL,
                 start.epoch - !ends_epoch(run, start)));
    TRY(describe(run));
    if (run->settings->resume)
        print_position(run, "resumed", start);
    TRY(flush());
    show(out, "compiling kernels");
    return true;
}

void report_close(report *self)
{
    log_close(&self->log);
}

void report_progress(const report *self, position at)
{
    const trainer *run = self->run;
    char line[80];
    snprintf(line, sizeof line, "epoch %" PRIu64 "/%" PRIu64 "  loss %.4f  %3" PRIu64 "%%",
             at.epoch, run->settings->epochs, mean_loss(run, at),
             100 * at.steps / run->steps_per_epoch);
    show(self, line);
}

bool report_epoch(report *self, const epoch_result *result)
{
    self->epochs++;
    self->seconds += result->seconds;
    show(self, "");
    printf("epoch %" PRIu64 "/%" PRIu64 "  loss %.4f  test accuracy %.2f%%  %.2f s", result->epoch,
           self->run->settings->epochs, result->train_loss, 100 * result->test_accuracy,
           result->seconds);
    if (result->stats.skipped)
        printf("  %" PRIu64 " steps skipped so far", result->stats.skipped);
    putchar('\n');
    return flush() && log_epoch(&self->log, result);
}

bool report_interruption(const report *self, position at)
{
    show(self, "");
    print_position(self->run, "saved", at);
    puts("Add --resume to the same command to go on.");
    return flush();
}

bool report_summary(const report *self, const epoch_result *last)
{
    show(self, "");
    if (!self->run->settings->json)
        return true;
    json_t *seconds = self->epochs ? json_real(self->seconds / (double)self->epochs) : json_null();
    json_error_t error;
    /* clang-format off */
    json_t *summary = json_pack_ex(&error, 0, "{sf so sf sf sI sI sI ss}",
        "test_accuracy", last->test_accuracy,
        "seconds_per_epoch", seconds,
        "train_loss", last->train_loss,
        "test_loss", last->test_loss,
        "epochs", (json_int_t)last->epoch,
        "steps", (json_int_t)last->stats.step,
        "skipped", (json_int_t)last->stats.skipped,
        "device", talweg_device_name(self->run->engine.device));
    /* clang-format on */
    TRY(summary || FAIL("cannot make the JSON line: %s", error.text));
    json_dumpf(summary, stdout, JSON_REAL_PRECISION(9));
    json_decref(summary);
    putchar('\n');
    return flush();
}
