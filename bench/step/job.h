/* A job is a workload made concrete: its tensors, its bytes, and the result that it must have. */
#ifndef BENCH_JOB_H
#define BENCH_JOB_H

#include "step/model.h"
#include "step/stream.h"

enum {
    STORAGES = 9,
    CHECKED_STEPS = 3,
    LOSS_SCALE = 65536 /* where a dynamic one starts, in Talweg and in PyTorch */
};

typedef struct {
    const char *name, *options;
    double param_error;      /* of one rounding, relative to the parameter */
    double step_error;       /* from rounded state, relative to the distance moved */
    const char *torch_dtype; /* NULL if PyTorch has no such storage */
    bool is_coarse;          /* so that step_error holds for a tensor, not for each element */
} bench_storage;

extern const bench_storage storages[STORAGES]; /* fp32 first */

typedef enum {
    PLAIN,
    CLIPPED,
    FULL_RECIPE /* loss scale, clip, update, moving average, zeroing */
} bench_treatment;

typedef struct {
    const char *name, *about;
    const char *rule;
    model_recipe model; /* FLAT or MATRICES with no elements takes the session's */
    bench_treatment treatment;
    const bench_storage *storage; /* NULL is fp32 */
    bool bound;                   /* parameters and gradients are in buffers of the caller's */
    bool by_hand;                 /* CLBlast and a kernel for each tensor run too */
    bool compiled;                /* and so does torch.compile */
    const char *spared; /* a contender that a full run meets in this rule's other workload */
    /* Unless NULL, Talweg steps through talweg.torch, in the loop of this name in pytorch.py. */
    const char *loop;
    /* Opens the contenders of a workload that is no plain step. */
    bool (*open)(bench_race *race, model_recipe model);
} bench_workload;

typedef struct {
    bench_workload workload;
    const talweg_rule *rule;
    char spec[192];
    bench_model model;
    bench_traffic traffic;
    double bytes_moved; /* by one step, at least; 0 for Muon, whose limit is arithmetic */
    double memory;      /* of all roles, in bytes */
    double gradient_norm;
    float *values; /* room for the largest tensor */
    /* Under an elementwise rule, what each of the repeating numbers becomes after CHECKED_STEPS. */
    float expected[PERIOD];
    bool (*prepare)(talweg_optimizer *opt); /* called before it has tensors; may be NULL */
} bench_job;

/* Destroy the job even if this fails. */
/* Such a rule is bound by arithmetic, and not by memory. */
static inline bool multiplies_matrices(const talweg_rule *rule)
{
    return rule->driver == TALWEG_ORTHOGONAL || rule->driver == TALWEG_ROTATED;
}

bool job_create(bench_job **out, const bench_session *session, bench_workload workload);
void job_destroy(bench_job *job);

/* Compares the first `count` of `values`, a tensor's parameters after CHECKED_STEPS, with the
 * reference. */
bool check_parameters(const bench_job *job, const char *contender, size_t tensor, size_t count);

#endif
