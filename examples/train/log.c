#include "log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEADER "epoch,step,train_loss,test_loss,test_accuracy,lr,skipped,seconds"

static bool written(const csv_log *self, bool succeeded)
{
    return succeeded || FAIL("cannot write %s: %s", self->path, strerror(errno));
}

static bool has_text(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
}

/* A run that was killed between a row and its checkpoint will write that row again. */
static bool reopen(csv_log *self, uint64_t epochs_done)
{
    TRY(written(self, (self->file = fopen(self->path, "r+b")) != NULL));
    char line[256];
    if (!fgets(line, sizeof line, self->file) || !strstr(line, HEADER))
        return FAIL("%s is not a log of talweg-train; give --log another file", self->path);
    off_t kept = ftello(self->file);
    while (fgets(line, sizeof line, self->file) && strchr(line, '\n') &&
           strtoull(line, NULL, 10) <= epochs_done)
        kept = ftello(self->file);
    return written(self, ftruncate(fileno(self->file), kept) == 0 &&
                             fseeko(self->file, kept, SEEK_SET) == 0);
}

bool log_open(csv_log *out, const char *path, uint64_t epochs_done)
{
    *out = (csv_log){path};
    if (!path)
        return true;
    if (epochs_done > 0 && has_text(path))
        return reopen(out, epochs_done);
    out->file = fopen(path, "wb");
    return written(out, out->file && fputs(HEADER "\n", out->file) >= 0 && fflush(out->file) == 0);
}

void log_close(csv_log *self)
{
    if (self->file)
        fclose(self->file);
}

bool log_epoch(const csv_log *self, const epoch_result *result)
{
    if (!self->file)
        return true;
    fprintf(self->file, "%" PRIu64 ",%" PRIu64 ",%.9g,%.9g,%.6g,%.6g,%" PRIu64 ",%.3f\n",
            result->epoch, result->stats.step, result->train_loss, result->test_loss,
            result->test_accuracy, result->stats.lr, result->stats.skipped, result->seconds);
    return written(self, fflush(self->file) == 0);
}
