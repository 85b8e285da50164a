/* References for the rules that look at a whole tensor. Under a constant gradient, each moves the
 * tensor along one fixed direction. */
#ifndef BENCH_WHOLE_H
#define BENCH_WHOLE_H

#include "step/model.h"

typedef struct {
    double count; /* of elements */
    double weight_norm, direction_norm;
    double last_move;
} whole_step;

typedef struct {
    /* Turns the gradient into that direction, in place. NULL keeps it. */
    bool (*direct)(float *gradient, const model_tensor *tensor);
    /* The multiple of the direction that a step subtracts. */
    double (*move)(whole_step step);
    double decay;
    size_t most_elements; /* past which the reference would take too long; 0 is any number */
} whole_rule;

extern const whole_rule whole_lamb, whole_lars, whole_adafactor, whole_muon;

/* A tensor's parameters after `steps`, and the root mean square of how far they went. */
bool follow_whole_rule(float *out, double *distance, const whole_rule *rule,
                       const model_tensor *tensor, int steps);

#endif
