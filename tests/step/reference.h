/* The whole step in plain double precision, written from docs/step.md. */
#ifndef TESTS_STEP_REFERENCE_H
#define TESTS_STEP_REFERENCE_H

#include <talweg/talweg.h>

enum {
    GROUPS = 3,
    TENSORS = 5,
    MAX_ROWS = 9,
    MAX_ELEMENTS = 360
};

typedef enum {
    SGD,
    ADAM,
    TETHER /* a user's own rule */
} rule_kind;

typedef enum {
    CONSTANT,
    STAIRS,
    EXPONENTIAL,
    LINEAR,
    COSINE,
    RESTARTS,
    INVERSE_SQRT,
    WSD,
    ONE_CYCLE,
    SCHEDULE_KINDS
} schedule_kind;

/* What is compiled in. */
typedef struct {
    rule_kind rule;
    bool amsgrad, looks_ahead, averages, masks;
} structure;

typedef struct {
    structure has;
    double lr, beta, eps;
    double weight_decay, l1, lookahead, clip_value, lower_bound, upper_bound;
    bool decoupled, maximize, zero_grad;
    bool mean, ema_correction;
    double ema;
    int mean_start;
    schedule_kind schedule;
    int warmup, total, period, growth;
    double gamma, end_factor, pct_start;
} reference_group;

typedef struct {
    double param, iterate, average, grad;
    double first, second, largest; /* the rule's slots */
} reference_element;

typedef struct {
    const reference_group *group;
    size_t rows, row_length;
    bool rests, masked[MAX_ROWS];
    int steps, averaged; /* its own, and those that its average has taken in */
    double product;      /* the scalar of TETHER */
    reference_element elements[MAX_ELEMENTS];
} reference_tensor;

typedef struct {
    double clip_norm, skip_norm;
    bool skip_nonfinite, scales_loss;
    int micro_batches, growth_interval; /* 0 keeps the loss scale fixed */
    int finite_streak;
    talweg_stats stats;
    reference_group groups[GROUPS];
    reference_tensor tensors[TENSORS];
} reference;

extern const talweg_rule tether_rule;

/* The rate of step number `step`, from 1. */
double reference_rate(const reference_group *group, int step);
void reference_step(reference *model);

/* draw.c: random options, each set in the reference and returned as text, which the test frees. */
char *draw_globals(reference *model, uint64_t *seed);
char *draw_group(reference_group *group, structure has, uint64_t *seed);
bool draw_chance(uint64_t *seed, double chance);
int draw_integer(uint64_t *seed, int low, int high);

#endif
