/* A job is a workload made concrete: its tensors, its bytes, and the result that it must have. */
#ifndef BENCH_JOB_H
#define BENCH_JOB_H

#include "step/model.h"
#include "step/rules.h"

enum {
    CHECKED_STEPS = 3,
    LOSS_SCALE = 65536 /* where a dynamic one starts, in Talweg and in PyTorch */
};

typedef struct {
    const char *name, *options;
    double param_error;      /* of one rounding, relative to the parameter */
    double step_error;       /* from rounded state, relative to the distance moved */
    const char *torch_dtype; /* NULL if PyTorch has no such storage */
} bench_storage;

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
} bench_workload;

typedef struct {
    bench_workload workload;
    const known_rule *rule;
    talweg_driver driver;
    char spec[192];
    bench_model model;
    bench_traffic traffic;
    double memory; /* of all roles, in bytes */
    double gradient_norm;
    float expected[PERIOD]; /* the parameters after CHECKED_STEPS */
    float tolerance[PERIOD];
} bench_job;

bool job_create(bench_job **out, const bench_session *session, bench_workload workload);
void job_destroy(bench_job *job);

/* The bytes that one step must move; 0 for Muon, whose limit is arithmetic. */
double job_traffic(const bench_job *job);

/* Compares the first `count` parameters of a tensor, after CHECKED_STEPS, with the reference. */
bool check_parameters(const bench_job *job, const char *contender, size_t tensor,
                      const float *values, size_t count);

#endif
