#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <unistd.h>

/* The cursor stays at the start of the line, so that an error message covers the progress. */
static void show(const report *self, const char *line)
{
    if (self->on_terminal)
        fprintf(stderr, "\033[K%s\r", line);
}

static bool flush(FILE *file, const char *name)
{
    return (file && fflush(file) == 0) || FAIL("cannot write %s: %s", name, strerror(errno));
}

static bool describe(const trainer *run)
{
    uint64_t bytes;
    TRY_TALWEG(talweg_memory(&bytes, run->opt, NULL));
    printf("device     %s\n", talweg_device_name(run->engine.device));
    printf("data       %zu training and %zu test images, %zu steps an epoch\n", run->train.count,
           run->test.count, run->steps_per_epoch);
    printf("model      %zu", run->train.pixels);
    for (size_t i = 0; i < run->model.layer_count; i++)
        printf("-%zu", run->model.layers[i].outputs);
    printf(", %.2f MB with gradients and state\n", 1e-6 * (double)bytes);
    printf("optimizer  %s\n", run->settings->optimizer);
    if (run->settings->bias_optimizer)
        printf("biases     %s\n", run->settings->bias_optimizer);
    return flush(stdout, "the output");
}

bool report_open(report *out, const trainer *run)
{
    *out = (report){run, isatty(STDERR_FILENO)};
    const char *path = run->settings->log;
    if (path) {
        out->log = fopen(path, "w");
        if (out->log)
            fputs("epoch,step,train_loss,test_loss,test_accuracy,lr,skipped,seconds\n", out->log);
        TRY(flush(out->log, path));
    }
    TRY(describe(run));
    show(out, "compiling kernels");
    return true;
}

void report_close(report *self)
{
    if (self->log)
        fclose(self->log);
}

void report_progress(const report *self, uint64_t epoch, size_t steps, double loss)
{
    char line[80];
    snprintf(line, sizeof line, "epoch %" PRIu64 "/%" PRIu64 "  loss %.4f  %3zu%%", epoch,
             self->run->settings->epochs, loss, 100 * steps / self->run->steps_per_epoch);
    show(self, line);
}

static bool log_epoch(const report *self, const epoch_result *result)
{
    fprintf(self->log, "%" PRIu64 ",%" PRIu64 ",%.9g,%.9g,%.6g,%.6g,%" PRIu64 ",%.3f\n",
            result->epoch, result->stats.step, result->train_loss, result->test_loss,
            result->test_accuracy, result->stats.lr, result->stats.skipped, result->seconds);
    return flush(self->log, self->run->settings->log);
}

bool report_epoch(report *self, const epoch_result *result)
{
    self->last = *result;
    self->epochs++;
    self->seconds += result->seconds;
    show(self, "");
    printf("epoch %" PRIu64 "/%" PRIu64 "  loss %.4f  test accuracy %.2f%%  %.2f s", result->epoch,
           self->run->settings->epochs, result->train_loss, 100 * result->test_accuracy,
           result->seconds);
    if (result->stats.skipped)
        printf("  %" PRIu64 " steps skipped so far", result->stats.skipped);
    putchar('\n');
    return flush(stdout, "the output") && (!self->log || log_epoch(self, result));
}

bool report_summary(const report *self)
{
    if (!self->run->settings->json)
        return true;
    const epoch_result *last = &self->last;
    json_error_t error;
    /* clang-format off */
    json_t *summary = json_pack_ex(&error, 0, "{sf sf sf sf sI sI sI ss}",
        "test_accuracy", last->test_accuracy,
        "seconds_per_epoch", self->seconds / (double)self->epochs,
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
    return flush(stdout, "the output");
}
