/* What must not grow: the host's time with the tensors, and a step's time as moments decay. */
#include "step/contenders.h"
#include "workloads.h"

enum {
    CALLS = 16, /* between two waits, which is too few to fill a driver's queue */
    DECAYING_ELEMENTS = 1 << 20,
    DECAYING_STEPS = 1000
};

/* The median call, since a CPU device's threads take the core away during some. */
static bool time_calls(double *seconds, void *opt, size_t steps)
{
    double calls[CALLS];
    for (size_t i = 0; i < steps; i++) {
        const double start = now();
        TRY_TALWEG(talweg_step(opt));
        calls[i] = now() - start;
    }
    TRY_TALWEG(talweg_wait(opt));
    *seconds = (double)steps * quantile(calls, steps, 0.5);
    return true;
}

static bool open_adamw(bench_race *race, const bench_session *session, model_recipe model,
                       const char *name)
{
    bench_job *job;
    const bool ok = job_create(&job, session, (bench_workload){.rule = "adamw", .model = model}) &&
                    open_talweg(race, session, job, name);
    job_destroy(job);
    return ok;
}

void race_host_time(bench_session *session)
{
    for (size_t tensors = 10; tensors <= 10000; tensors *= 1000) {
        bench_race race = {.elements = 64 * tensors};
        snprintf(race.name, sizeof race.name, "host-%zu", tensors);
        snprintf(race.about, sizeof race.about, "The host's time in talweg_step, for %zu tensors",
                 tensors);
        if (!wants_race(session, &race))
            continue;
        const bool opened =
            open_adamw(&race, session, (model_recipe){EQUAL_TENSORS, 64, tensors}, "talweg");
        race.contenders[0].run = time_calls;
        race.contenders[0].traffic = 0;
        race.contenders[0].most_steps = CALLS;
        run_race(session, &race, opened);
    }
}

/* With both decays at 0.9, these steps take both moments below the least normal float. */
static bool decay_moments(const bench_contender *talweg)
{
    double seconds;
    TRY_TALWEG(talweg_set(talweg->state, NULL, "beta2", 0.9));
    TRY_TALWEG(talweg_zero_grad(talweg->state));
    return talweg->run(&seconds, talweg->state, DECAYING_STEPS);
}

void race_zero_gradients(bench_session *session)
{
    bench_race race = {"zero-gradients",
                       "AdamW after 1,000 steps of zero gradients, and on random ones",
                       DECAYING_ELEMENTS};
    const model_recipe model = {FLAT, DECAYING_ELEMENTS};
    if (wants_race(session, &race))
        run_race(session, &race,
                 open_adamw(&race, session, model, "talweg") &&
                     (race.count == 0 || decay_moments(&race.contenders[0])) &&
                     open_adamw(&race, session, model, "random"));
}
