#include "harness/targets.h"

#include <math.h>

#include "harness/table.h"

#define ROW "| %-58s | %8s | %-30s | %-3s |\n"

typedef enum {
    SHARE,  /* of the streaming limit, at least */
    FASTER, /* than the contender, at least */
    SLOWER, /* than the contender, at most */
    SECONDS /* at most */
} target_kind;

typedef struct {
    const char *about;
    const char *workloads; /* the worst of them counts; NULL is every elementwise rule */
    target_kind kind;
    const char *contender;
    double on_cpu, on_gpu; /* 0 where there is no target */
} speed_target;

/* clang-format off */
static const speed_target targets[] = {
    {"Elementwise rules, share of the streaming limit", NULL, SHARE, "talweg", 0.95, 0.9},
    {"Schedule-free rules, the same", "schedule_free_sgd schedule_free_adamw", SHARE, "talweg", 0.9},
    {"LAMB, LARS and Adafactor, the same", "lamb lars adafactor", SHARE, "talweg", 0.75},
    {"AdamW, against PyTorch", "adamw", FASTER, "torch", 1},
    {"AdamW on GPT-2, against PyTorch", "gpt2-adamw", FASTER, "torch", 1, 1.1},
    {"Clip and AdamW, against PyTorch", "clip", FASTER, "torch", 1.4},
    {"Clip and AdamW on GPT-2, against PyTorch", "gpt2-clip", FASTER, "torch", 1.4, 1.2},
    {"RMSProp, AdaDelta and Nadam on GPT-2, against PyTorch",
     "gpt2-rmsprop gpt2-adadelta gpt2-nadam", FASTER, "torch", 4, 2},
    {"Adamax, RAdam, Rprop, Adafactor on GPT-2, against PyTorch",
     "gpt2-adamax gpt2-radam gpt2-rprop gpt2-adafactor", FASTER, "torch", 3},
    {"ASGD on GPT-2, against PyTorch", "gpt2-asgd", FASTER, "torch", 2},
    {"1,024 tensors of 1,024, against PyTorch", "tensors-1024", FASTER, "torch", 10, 10},
    {"bf16 AdamW, against PyTorch's", "adamw-bf16", FASTER, "torch", 1.4},
    {"bf16 AdamW, against fp32", "adamw-bf16", FASTER, "fp32", 1.6},
    {"AdamW with q8 state, against fp32", "adamw-q8", FASTER, "fp32", 1},
    {"An L-BFGS iteration, against libLBFGS", "lbfgs", FASTER, "liblbfgs", 3},
    {"The host's time in a step", "host-10 host-10000", SECONDS, "talweg", 20e-6, 20e-6},
    {"Time after zero gradients, over that after random ones", "zero-gradients", SLOWER, "random", 1.1},
    {"Time in a long sparse table, over that in a short one", "sparse", SLOWER, "short", 1.5},
};
/* clang-format on */

static bool bears_on(const speed_target *target, const char *workload)
{
    if (target->workloads)
        return is_listed(workload, target->workloads);
    const talweg_rule *rule = find_rule(workload);
    return rule && rule->driver == TALWEG_ELEMENTWISE;
}

/* 0 if the contender did not take part. */
static double figure_of(const speed_target *target, const json_t *result)
{
    static const char *const keys[] = {"share_of_stream", "time_over_talweg", "time_over_talweg",
                                       "seconds"};
    size_t i;
    const json_t *entry;
    json_array_foreach (json_object_get(result, "contenders"), i, entry)
        if (is_named(text_of(entry, "name"), target->contender))
            return pow(number_of(entry, keys[target->kind]), target->kind == SLOWER ? -1 : 1);
    return 0;
}

static bool reaches(const speed_target *target, double figure, double goal)
{
    return target->kind == SHARE || target->kind == FASTER ? figure >= goal : figure <= goal;
}

static label format_figure(const speed_target *target, double figure)
{
    if (target->kind == SECONDS)
        return format_seconds(figure);
    return target->kind == SHARE ? format_digits(100 * figure, "%") : format_digits(figure, "x");
}

void print_targets(const bench_session *session)
{
    size_t printed = 0;
    for (const speed_target *target = targets; target < targets + COUNT(targets); target++) {
        const double goal = session->on_gpu ? target->on_gpu : target->on_cpu;
        double worst = 0;
        const char *where = NULL;
        size_t i;
        const json_t *result;
        json_array_foreach (session->results, i, result) {
            const char *name = text_of(result, "name");
            const double figure = bears_on(target, name) ? figure_of(target, result) : 0;
            if (figure > 0 && (!where || !reaches(target, figure, worst))) {
                worst = figure;
                where = name;
            }
        }
        if (!where || goal == 0)
            continue;
        if (printed++ == 0)
            fprintf(session->table, "\n" ROW ROW, "Target", "Goal", "Measured, at worst", "Met",
                    "---", "--:", "---", "---");
        char measured[96];
        snprintf(measured, sizeof measured, "%s (%s)", format_figure(target, worst).text, where);
        fprintf(session->table, ROW, target->about, format_figure(target, goal).text, measured,
                reaches(target, worst, goal) ? "yes" : "no");
    }
}
