/* One setting at a time, each value races the best tuning so far. */
#include "workloads.h"

static const char *const gpu_changes[] = {
    "vectors=1",     "vectors=2",      "vectors=4",      "vectors=8", "vectors=16", "vectors=64",
    "group_size=64", "group_size=128", "group_size=256", "width=4",   "width=8",    NULL};
static const char *const cpu_changes[] = {
    "vectors=256", "vectors=1024", "vectors=4096", "vectors=16384",
    "width=4",     "width=8",      "width=16",     NULL};

/* A challenger must win by more than either's spread, and by this much. */
static const double least_gain = 0.01;

static bool trial_won(const json_t *result)
{
    const json_t *contenders = json_object_get(result, "contenders");
    const json_t *best = json_array_get(contenders, 0), *trial = json_array_get(contenders, 1);
    const double gain = 1 - NUMBER_OF(trial, "time_over_talweg");
    return gain > least_gain && gain > NUMBER_OF(best, "spread") &&
           gain > NUMBER_OF(trial, "spread");
}

static bool try_change(bench_session *session, const bench_job *job, const char *change)
{
    char best[96];
    snprintf(best, sizeof best, "%s", talweg_device_tuning(session->device));
    TRY_TALWEG(talweg_device_tune(session->device, change));
    if (strcmp(best, talweg_device_tuning(session->device)) == 0)
        return true;

    bench_race race = {session, change, "AdamW with one setting changed"};
    const bool opened =
        talweg_ok(talweg_device_tune(session->device, best)) && open_talweg(&race, job, "best") &&
        talweg_ok(talweg_device_tune(session->device, change)) &&
        open_talweg(&race, job, "trial") &&
        (race.count == 2 || FAIL("tuning needs room for two models; give fewer --elements"));
    TRY_TALWEG(talweg_device_tune(session->device, best));
    run_race(&race, opened);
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
