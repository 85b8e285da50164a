/* The optimizer's step: every rule and format, from tiny tensors to real networks. */
#include "workloads.h"

#include "step/contenders.h"

enum {
    SLOW_ELEMENTS = 50 * 1000 * 1000,
    MATRIX_SIDE = 2048,
    MUON_SIDE = 256,
    MUON_ELEMENTS = 8 * MUON_SIDE * MUON_SIDE
};

/* clang-format off */
static const bench_storage storages[] = {
    {"bf16", "param_dtype=bf16 grad_dtype=bf16 state_dtype=bf16 master=none", 0x1p-7, 0.03, "bfloat16"},
    {"bf16-split", "param_dtype=bf16 grad_dtype=bf16", 0x1p-8, 1e-4},
    {"f16", "param_dtype=f16 grad_dtype=f16", 0x1p-11, 1e-4},
    {"bf16-state", "state_dtype=bf16", 0x1p-23, 0.03},
    {"q8", "state_dtype=q8", 0x1p-23, 0.25},
    {"bf16-q8", "param_dtype=bf16 grad_dtype=bf16 state_dtype=q8 master=none", 0x1p-7, 0.25},
};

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
    {"gpt2-muon", "Muon on the matrices of one of GPT-2's blocks", "muon", {GPT_2_BLOCK}},
};
/* clang-format on */

/* PyTorch has no fused form of these. */
static const char *const gpt2_rules[] = {"rmsprop", "adadelta", "nadam", "adamax",
                                         "radam",   "asgd",     "rprop", "adafactor"};

/* A narrow format is also timed beside Talweg's own fp32 step. */
static bool open_fp32(bench_race *race, const bench_session *session, bench_workload workload)
{
    if (!workload.storage || !wants_contender(session, "fp32"))
        return true;
    workload.storage = NULL;
    bench_job *job;
    const bool ok = job_create(&job, session, workload) && open_talweg(race, session, job, "fp32");
    job_destroy(job);
    return ok;
}

static bool is_spared(const bench_session *session, bench_workload workload, const char *name)
{
    return workload.spared && is_named(name, workload.spared) && !session->quick &&
           !session->with && session->pattern_count == 0;
}

static bool open_contenders(bench_race *race, const bench_session *session, bench_workload workload,
                            const bench_job *job)
{
    race->elements = job->model.elements;
    TRY(open_talweg(race, session, job, "talweg"));
    if (race->count == 0)
        return true;
    TRY(is_spared(session, workload, "stream") ||
        open_stream(race, session, &job->traffic, race->elements));
    TRY(open_fp32(race, session, workload));
    TRY(is_spared(session, workload, "torch") || open_torch(race, session, job));
    return open_compiled_torch(race, session, job) && open_per_tensor(race, session, job) &&
           open_clblast(race, session, job);
}

static void offer(bench_session *session, bench_workload workload)
{
    bench_race race = {.slow =
                           workload.model.kind >= GPT_2 || workload.model.elements > SLOW_ELEMENTS};
    snprintf(race.name, sizeof race.name, "%s", workload.name);
    snprintf(race.about, sizeof race.about, "%s", workload.about);
    if (!wants_race(session, &race))
        return;
    bench_job *job;
    run_race(session, &race,
             job_create(&job, session, workload) && open_contenders(&race, session, workload, job));
    job_destroy(job);
}

static void race_rules(bench_session *session)
{
    const talweg_rule *rule;
    for (size_t i = 0; (rule = talweg_rule_at(NULL, i)); i++) {
        bench_workload workload = {rule->name, rule->help, rule->name};
        if (rule->driver == TALWEG_ORTHOGONAL)
            workload.model = (model_recipe){MATRICES, MUON_ELEMENTS, .side = MUON_SIDE};
        else if (rule->driver >= TALWEG_TENSOR_NORMS)
            workload.model = (model_recipe){MATRICES, .side = MATRIX_SIDE};
        workload.by_hand = is_named(rule->name, "adamw");
        workload.compiled = workload.by_hand || is_named(rule->name, "rmsprop");
        for (size_t k = 0; k < COUNT(gpt2_rules) && !workload.compiled; k++)
            if (is_named(rule->name, gpt2_rules[k]))
                workload.spared = "torch";
        offer(session, workload);
    }
}

static void race_storages(bench_session *session)
{
    for (const bench_storage *s = storages; s < storages + COUNT(storages); s++) {
        char name[32];
        snprintf(name, sizeof name, "adamw-%s", s->name);
        offer(session, (bench_workload){name, s->options, "adamw", .storage = s});
    }
}

static void race_gpt2_rules(bench_session *session)
{
    for (size_t i = 0; i < COUNT(gpt2_rules); i++) {
        char name[32], about[64];
        snprintf(name, sizeof name, "gpt2-%s", gpt2_rules[i]);
        snprintf(about, sizeof about, "%s on GPT-2's tensors", gpt2_rules[i]);
        offer(session, (bench_workload){name, about, gpt2_rules[i], {GPT_2}, .spared = "stream"});
    }
}

static void race_sizes(bench_session *session)
{
    size_t elements = 1000;
    for (int power = 3; power <= 9; power++, elements *= 10) {
        char name[32], about[64];
        snprintf(name, sizeof name, "size-1e%d", power);
        snprintf(about, sizeof about, "AdamW on 10^%d elements", power);
        offer(session, (bench_workload){name, about, "adamw", {FLAT, elements}});
    }
}

void race_steps(bench_session *session)
{
    race_rules(session);
    race_storages(session);
    for (size_t i = 0; i < COUNT(workloads); i++)
        offer(session, workloads[i]);
    race_gpt2_rules(session);
    race_sizes(session);
}
