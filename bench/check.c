/* talweg-bench --check. Building a program takes most of the time, so by default each rule runs
 * once, in fp32, where the tolerance is tightest, and AdamW runs in each of the other formats. */
#include <unistd.h>

#include "workloads.h"

/* Enough tiles that a GPU sums them in several launches. */
static const model_recipe large = {MATRICES, (size_t)1500 * 1500, .side = 1500};

static void report(bench_race *race, bool opened, const char *storage, const char *remark)
{
    const bool ok = opened && !race->abandoned;
    printf("%-6s %s in %s%s\n", ok ? "ok" : "FAILED", race->name, storage, remark);
    race->session->failures += !ok;
    close_race(race);
}

static void check_one(bench_session *session, bench_workload workload, const char *remark)
{
    bench_race race = {session, workload.rule};
    report(&race, open_talweg_alone(&race, workload, "talweg"), workload.storage->name, remark);
}

bool check_device(bench_session *session, const char *selector, bool every_pair)
{
    /* The cause of a failure belongs in the report, above its line. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    dup2(STDOUT_FILENO, STDERR_FILENO);
    printf("Talweg %s\n\nDevices:\n", talweg_version());
    TRY(list_devices() && open_device(session, selector));
    printf("\nChecking %s (driver %s; %s)\n", talweg_device_name(session->device), session->driver,
           talweg_device_tuning(session->device));

    const talweg_rule *rule;
    for (size_t i = 0; (rule = talweg_rule_at(NULL, i)); i++)
        for (size_t k = 0; k < (every_pair || is_named(rule->name, "adamw") ? STORAGES : 1); k++)
            check_one(session, (bench_workload){.rule = rule->name, {RAGGED}, PLAIN, &storages[k]},
                      "");
    check_one(session, (bench_workload){.rule = "adamw", large, FULL_RECIPE, storages},
              ", with loss scale, clipping, average and zeroing");
    check_one(session, (bench_workload){.rule = "adafactor", large, PLAIN, storages},
              ", on a large matrix");
    bench_race race = {session, "adam"};
    session->quick = true;
    report(&race, open_sparse(&race, large), storages->name, ", on sparse rows");
    printf("\nChecks that failed: %zu\n", session->failures);
    return session->failures == 0;
}
