/* talweg-bench --check. Building a program takes most of the time, so by default each rule runs
 * once, in fp32, where the tolerance is tightest, and AdamW runs in each of the other formats. */
#include <unistd.h>

#include "workloads.h"

static void check_one(bench_session *session, const char *rule, const bench_storage *storage,
                      bench_treatment treatment)
{
    bench_race race = {session, rule};
    const bench_workload workload = {.rule = rule, {RAGGED}, treatment, storage};
    const bool ok = open_talweg_alone(&race, workload, "talweg") && !race.abandoned;
    close_race(&race);
    printf("%-6s %s in %s%s\n", ok ? "ok" : "FAILED", rule, storage->name,
           treatment == PLAIN ? "" : ", with loss scale, clipping, average and zeroing");
    session->failures += !ok;
}

bool check_device(bench_session *session, const char *selector, bool every_pair)
{
    /* The cause of a failure belongs in the report, above its line. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    dup2(STDOUT_FILENO, STDERR_FILENO);
    printf("Talweg %s\n\nDevices:\n", talweg_version());
    TRY(list_devices() && open_device(session, selector));
    char driver[256] = "";
    clGetDeviceInfo(talweg_device_id(session->device), CL_DRIVER_VERSION, sizeof driver, driver,
                    NULL);
    printf("\nChecking %s (driver %s; %s)\n", talweg_device_name(session->device), driver,
           talweg_device_tuning(session->device));

    const talweg_rule *rule;
    for (size_t i = 0; (rule = talweg_rule_at(NULL, i)); i++)
        for (size_t k = 0; k < (every_pair || is_named(rule->name, "adamw") ? STORAGES : 1); k++)
            check_one(session, rule->name, &storages[k], PLAIN);
    check_one(session, "adamw", storages, FULL_RECIPE);
    printf("\nChecks that failed: %zu\n", session->failures);
    return session->failures == 0;
}
