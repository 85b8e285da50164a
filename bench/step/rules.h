/* What the benchmark knows of each rule by itself: its result, and its name in PyTorch. */
#ifndef BENCH_RULES_H
#define BENCH_RULES_H

#include "step/stream.h"
#include "step/whole.h"

/* One element in double precision. State starts at 0, and `t` counts steps from 1. */
typedef struct {
    double w, g, t;
    double m, v, u;
} element;

typedef struct {
    const char *name;
    /* One step, with the rule's published defaults. */
    void (*reference)(element *e);
    /* A class of torch.optim and, as JSON, its options; NULL if PyTorch has no such rule. */
    const char *torch_class, *torch_options;
    const whole_rule *whole; /* in place of `reference` */
} known_rule;

/* NULL for a rule that the benchmark does not know. */
const known_rule *find_known_rule(const char *name);

#endif
