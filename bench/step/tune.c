/* One setting at a time, each value races the best tuning so far. */
#include "step/tune.h"

#include <string.h>

#include "harness/table.h"
#include "step/contenders.h"

static const char *const gpu_changes[] = {
    "vectors=1",     "vectors=2",      "vectors=4",      "vectors=8", "vectors=16", "vectors=64",
    "group_size=64", "group_size=128", "group_size=256", "width=4",   "width=8",    NULL};
static const char *const cpu_changes[] = {
    "vectors=256", "vectors=1024", "vectors=4096", "vectors=16384",
    "width=4",     "width=8",      "width=16",     NULL};

/* A challenger must win by more than either's spread, and by this much. */
static const double least_gain = 0.01;

static bool open_tuned(bench_race *race, const bench_session *session, const bench_job *job,
                       const char *tuning)
{
    TRY_TALWEG(talweg_device_tune(session->device, tuning));
    const size_t index = race->count;
    TRY(open_talweg(race, session, job, index == 0 ? "best" : "trial"));
    if (race->count == index)
        return FAIL("tuning needs room for two models; give fewer --elements");
    return true;
}

static bool trial_won(const json_t *result)
{
    const json_t *contenders = json_object_get(result, "contenders");
    const json_t *best = json_array_get(contenders, 0), *trial = json_array_get(contenders, 1);
    const double gain = 1 - number_of(trial, "time_over_talweg");
    return gain > least_gain && gain > number_of(best, "spread") &&
           gain > number_of(trial, "spread");
}

static bool try_change(bench_session *session, const bench_job *job, const char *change)
{
    char best[96];
    snprintf(best, sizeof best, "%s", talweg_device_tuning(session->device));
    TRY_TALWEG(talweg_device_tune(session->device, change));
    if (strcmp(best, talweg_device_tuning(session->device)) == 0)
        return true;

    bench_race race = {.about = "AdamW with one setting changed", .elements = job->model.elements};
    snprintf(race.name, sizeof race.name, "%s", change);
    const bool opened =
        open_tuned(&race, session, job, best) && open_tuned(&race, session, job, change);
    TRY_TALWEG(talweg_device_tune(session->device, best));
    run_race(session, &race, opened);
    TRY(session->failures == 0);
    if (trial_won(json_array_get(session->results, json_array_size(session->results) - 1)))
        TRY_TALWEG(talweg_device_tune(session->device, change));
    return true;
}

bool tune(bench_session *session)
{
    const bool gpu = strncmp(talweg_device_tuning(session->device), "gpu", 3) == 0;
    bench_job *job;
    bool ok = job_create(&job, session, (bench_workload){.rule = "adamw"});
    for (const char *const *change = gpu ? gpu_changes : cpu_changes; ok && *change; change++)
        ok = try_change(session, job, *change);
    job_destroy(job);
    if (ok)
        fprintf(session->table,
                "\nGive this to talweg_device_tune, or put it in the environment:\n"
                "TALWEG_PROFILE='%s'\n",
                talweg_device_tuning(session->device));
    return ok;
}
