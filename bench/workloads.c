/* Every rule and format, from tiny tensors to real networks. To add a workload, add a row. */
#include "workloads.h"

enum {
    CALLS = 16 /* between two waits, which is too few to fill a driver's queue */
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

static bool open_host_time(bench_race *race, model_recipe model)
{
    TRY(open_talweg_alone(race, (bench_workload){.rule = "adamw", model}, "talweg"));
    race->contenders[0].run = time_calls;
    race->contenders[0].traffic = 0;
    race->contenders[0].most_steps = CALLS;
    return true;
}

/* With both decays at 0.9, 1,000 steps take both moments below the least normal float. */
static bool open_decayed(bench_race *race, model_recipe model)
{
    const bench_workload adamw = {.rule = "adamw", model};
    TRY(open_talweg_alone(race, adamw, "talweg"));
    if (race->abandoned)
        return true;
    double seconds;
    const bench_contender *talweg = race->contenders;
    TRY_TALWEG(talweg_set(talweg->state, NULL, "beta2", 0.9));
    TRY_TALWEG(talweg_zero_grad(talweg->state));
    return talweg->run(&seconds, talweg->state, 1000) && open_talweg_alone(race, adamw, "random");
}

static bool open_soap(bench_race *race, model_recipe model)
{
    return open_talweg_alone(race, (bench_workload){.rule = "soap", model}, "talweg") &&
           open_talweg_alone(race, (bench_workload){.rule = "muon", model}, "muon");
}

/* clang-format off */
/* PyTorch has no fused form of these rules. */
#define UNFUSED(rule) {"gpt2-" #rule, #rule " on GPT-2's tensors", #rule, {GPT_2}, .spared = "stream"}
#define SIZE(power) {"size-1e" #power, "AdamW on 10^" #power " elements", "adamw", {FLAT, 1e##power}}
#define HOST(tensors) {"host-" #tensors, "The host's time in talweg_step, for " #tensors " tensors", \
                       .model = {EQUAL_TENSORS, 64, tensors}, .open = open_host_time}
#define PYTHON(name, about, rule, loop_name, ...) \
    {"python-" name, "Through talweg.torch: " about, rule, __VA_ARGS__, .loop = loop_name}

/* These follow a workload for each rule, and one of AdamW for each narrow format. */
static const bench_workload workloads[] = {
    {"clip", "AdamW after clipping the norm", "adamw", {FLAT}, CLIPPED},
    {"recipe", "Loss scale, clip, AdamW, moving average and zeroing", "adamw", {FLAT}, FULL_RECIPE},
    {"tensors-1024", "AdamW on 1,024 tensors of 1,024 elements", "adamw",
     {EQUAL_TENSORS, 1024, 1024}, .by_hand = true},
    {"tensors-10000", "AdamW on 10,000 tensors of 64 elements", "adamw",
     {EQUAL_TENSORS, 64, 10000}, .by_hand = true},
    {"resnet50", "AdamW on ResNet-50's tensors", "adamw", {RESNET_50}, .by_hand = true},
    {"resnet50-bound", "The same, each in a buffer of the caller's", "adamw", {RESNET_50},
     .bound = true},
    {"gpt2-adamw", "AdamW on GPT-2's tensors", "adamw", {GPT_2}, .by_hand = true},
    {"gpt2-clip", "Clip and AdamW on GPT-2's tensors", "adamw", {GPT_2}, CLIPPED},
    {"gpt2-muon", "Muon on the matrices of one of GPT-2's blocks", "muon", {GPT_2_BLOCK},
     .by_hand = true},
    {"gpt2-soap", "SOAP's mean step on the same, beside Muon's", .model = {GPT_2_BLOCK},
     .open = open_soap},
    UNFUSED(rmsprop), UNFUSED(adadelta), UNFUSED(nadam), UNFUSED(adamax),
    UNFUSED(radam), UNFUSED(asgd), UNFUSED(rprop), UNFUSED(adafactor),
    SIZE(3), SIZE(4), SIZE(5), SIZE(6), SIZE(7), SIZE(8), SIZE(9), HOST(10), HOST(10000),
    {"zero-gradients", "AdamW after 1,000 steps of zero gradients, and on random ones",
     .model = {FLAT, 1 << 20}, .open = open_decayed},
    {"sparse", "Adam on 1,000 rows of 16, in a long table and a short one", .open = open_sparse},
    PYTHON("tensors", "AdamW on 1,024 tensors of 1,024, with new gradients", "adamw", "fresh",
           {EQUAL_TENSORS, 1024, 1024}),
    PYTHON("groups", "AdamW on 300 groups, and a scheduler", "adamw", "scheduled",
           {EQUAL_TENSORS, 1024, 300}),
    PYTHON("resnet50", "AdamW on ResNet-50 in channels_last", "adamw", "channels_last", {RESNET_50}),
    PYTHON("distilgpt2", "AdamW on distilgpt2", "adamw", "plain", {DISTILGPT_2}),
    PYTHON("clip", "clip and AdamW on distilgpt2", "adamw", "plain", {DISTILGPT_2}, CLIPPED),
    PYTHON("muon", "Muon on one of GPT-2's blocks", "muon", "plain", {GPT_2_BLOCK}),
    PYTHON("rows-adam", "SparseAdam on 1,000 rows of a million", "adam", "rows",
           {TABLE, 32000000, .side = 32}),
    PYTHON("rows-adagrad", "Adagrad on 1,000 rows of a million", "adagrad", "rows",
           {TABLE, 32000000, .side = 32}),
    {"lbfgs", "An L-BFGS iteration in fp64 with history 10, less its callback",
     .model = {FLAT, 1 << 22}, .open = open_lbfgs},
};
/* clang-format on */

static bench_workload workload_of(const talweg_rule *rule)
{
    bench_workload workload = {rule->name, rule->help, rule->name};
    if (multiplies_matrices(rule))
        workload.model = (model_recipe){MATRICES, (size_t)8 * 256 * 256, .side = 256};
    else if (rule->driver == TALWEG_TENSOR_NORMS || rule->driver == TALWEG_FACTORED)
        workload.model = (model_recipe){MATRICES, .side = 2048};
    workload.by_hand = is_named(rule->name, "adamw");
    workload.compiled = is_listed(rule->name, "adamw rmsprop");
    if (is_listed(rule->name, "adadelta nadam adamax radam asgd rprop adafactor"))
        workload.spared = "torch";
    return workload;
}

bool workload_at(bench_workload *out, size_t index)
{
    static char names[STORAGES][32];
    size_t count = 0;
    for (const talweg_rule *rule; (rule = talweg_rule_at(NULL, count)); count++)
        if (count == index)
            *out = workload_of(rule);
    for (size_t i = 1; i < STORAGES; i++, count++) {
        snprintf(names[i], sizeof names[i], "adamw-%s", storages[i].name);
        if (count == index)
            *out =
                (bench_workload){names[i], storages[i].options, "adamw", .storage = &storages[i]};
    }
    if (index >= count && index < count + COUNT(workloads))
        *out = workloads[index - count];
    return index < count + COUNT(workloads);
}

static bool open_step(bench_race *race, const bench_job *job)
{
    bench_workload workload = job->workload;
    const char *spared = workload.spared && race->session->full ? workload.spared : "";
    TRY(open_talweg(race, job, "talweg"));
    TRY(is_named(spared, "stream") || open_stream(race, &job->traffic, race->elements));
    /* A narrow format is also timed beside Talweg's own fp32 step. */
    workload.storage = storages;
    TRY(job->workload.storage == storages || open_talweg_alone(race, workload, "fp32"));
    TRY(is_named(spared, "torch") || open_torch(race, job, "torch"));
    /* Compiling takes from seconds to minutes, so it has few workloads unless it is asked for. */
    if (race->session->with || (workload.compiled && !race->session->quick))
        TRY(open_torch(race, job, "compiled"));
    if (job->rule->driver == TALWEG_ORTHOGONAL)
        return open_peak(race, job) && open_clblast_products(race, job);
    return open_by_hand(race, job, "per-tensor") && open_by_hand(race, job, "clblast");
}

/* PyTorch's tensors on a card would visit the host for each step. */
static bool open_python_step(bench_race *race, const bench_job *job)
{
    race->elements = job->model.elements;
    TRY(race->session->on_gpu || open_torch(race, job, "talweg"));
    return race->count == 0 || open_torch(race, job, "torch");
}

void race_workload(bench_session *session, bench_workload workload)
{
    bench_race race = {session, workload.name, workload.about};
    if (workload.open) {
        run_race(&race, workload.open(&race, workload.model));
        return;
    }
    bench_job *job;
    run_race(&race, job_create(&job, session, workload) &&
                        (workload.loop ? open_python_step : open_step)(&race, job));
    job_destroy(job);
}
