/* A training run: the data, the model and its optimizer, one step or one test at a time. */
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H

#include "settings.h"

enum {
    GROUP_COUNT = 2 /* "default", and that of the biases */
};

typedef struct {
    const settings *settings;
    engine engine;
    samples train, test;
    talweg_optimizer *opt;
    const char *bias_group;             /* NULL if the biases go with the weights */
    uint8_t ends_with_run[GROUP_COUNT]; /* its schedule was given no total_steps */
    model model;
    size_t steps_per_epoch, micro_batches;
} trainer;

typedef struct {
    uint64_t epoch; /* from 1 */
    uint64_t steps; /* taken in it */
    double loss;    /* summed over their samples */
} position;

bool trainer_open(trainer *out, const settings *given);
void trainer_close(trainer *self);
/* `ended_with_run` is the saved trainer's `ends_with_run`. */
bool trainer_load(trainer *self, talweg_checkpoint *file, const uint8_t *ended_with_run);

bool ends_epoch(const trainer *self, position at);
double mean_loss(const trainer *self, position at);

/* Computes a gradient and drops it, so that compiling stays out of the first epoch's time. */
bool trainer_warm_up(trainer *self);
/* Enqueues the step on one batch of self->train, in its present order. */
bool trainer_step(trainer *self, size_t batch_index);
/* Waits for the steps, and adds their score to `total`. Fails if training has diverged or
 * stalled. */
bool trainer_wait(trainer *self, score *total);
/* Scores the weights that one would keep: the average if there is one, else the iterate. */
bool trainer_test(trainer *self, score *total);
/* Fails if an epoch's mean losses are far worse than those of guessing. */
bool check_converging(const trainer *self, double train_loss, double test_loss, bool last);

#endif
