#include "checkpoint.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define ENTRY_KEY "talweg-train"
#define ENDS_KEY "talweg-train/ends_with_run"

/* The shuffles follow from the seed and the epoch, so there is no random state to save. */
typedef struct {
    position at;
    uint64_t samples, batch, seed;
    double sam_radius;
} bookmark;

static bookmark bookmark_of(const trainer *run, position at)
{
    const settings *given = run->settings;
    return (bookmark){at, run->train.count, given->batch, given->seed, given->sam_radius};
}

bool checkpoint_save(const trainer *run, position at)
{
    const char *path = run->settings->checkpoint;
    const bookmark mark = bookmark_of(run, at);
    const talweg_entry entries[] = {{ENTRY_KEY, &mark, sizeof mark},
                                    {ENDS_KEY, run->ends_with_run, sizeof run->ends_with_run}};
    return !path || talweg_ok(talweg_save_with(run->opt, path, entries, COUNT(entries)));
}

static bool check_same_run(const trainer *run, const bookmark *saved)
{
    const bookmark here = bookmark_of(run, saved->at);
    const char *path = run->settings->checkpoint;
    if (saved->samples != here.samples)
        return FAIL("%s is a run on %" PRIu64 " training images, not %" PRIu64 "; give its --data",
                    path, saved->samples, here.samples);
    if (saved->batch != here.batch || saved->seed != here.seed ||
        saved->sam_radius != here.sam_radius)
        return FAIL("%s is a run with --batch %" PRIu64 " --seed %" PRIu64
                    " --sam %.15g; resume it with the same",
                    path, saved->batch, saved->seed, saved->sam_radius);
    if (saved->at.epoch > run->settings->epochs)
        return FAIL("%s has reached epoch %" PRIu64 "; raise --epochs", path, saved->at.epoch);
    return true;
}

static bool resume_from(position *out, trainer *run, talweg_checkpoint *file)
{
    bookmark saved;
    if (talweg_checkpoint_read_entry(file, ENTRY_KEY, &saved, sizeof saved) != TALWEG_OK)
        return FAIL("%s; --resume takes a file that talweg-train saved", talweg_last_error());
    *out = saved.at;
    TRY(check_same_run(run, &saved));
    const char *biases = talweg_checkpoint_spec(file, "bias");
    if (biases && !run->bias_group)
        return FAIL(
            "%s is a run whose biases have \"%s\"; give its --optimizer and --bias-optimizer",
            run->settings->checkpoint, biases);

    uint8_t ended_with_run[GROUP_COUNT] = {0};
    if (talweg_checkpoint_entry_at(file, 1))
        TRY_TALWEG(
            talweg_checkpoint_read_entry(file, ENDS_KEY, ended_with_run, sizeof ended_with_run));
    TRY(trainer_load(run, file, ended_with_run));
    const char *change;
    for (size_t i = 0; (change = talweg_checkpoint_change_at(file, i)); i++)
        printf("loaded     %s\n", change);
    return true;
}

static bool resume(position *out, trainer *run)
{
    talweg_checkpoint *file;
    TRY_TALWEG(talweg_checkpoint_open(&file, run->settings->checkpoint));
    const bool ok = resume_from(out, run, file);
    talweg_checkpoint_close(file);
    return ok;
}

bool checkpoint_begin(position *out, trainer *run)
{
    const char *path = run->settings->checkpoint;
    if (run->settings->resume)
        return resume(out, run);
    if (path && access(path, F_OK) == 0)
        return FAIL("%s exists; add --resume to go on with it, or remove it to start again", path);
    /* Saving at once finds a bad path before it costs an epoch. */
    *out = (position){.epoch = 1};
    return checkpoint_save(run, *out);
}
