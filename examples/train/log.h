/* --log: a CSV file with a row for each epoch. */
#ifndef TRAIN_LOG_H
#define TRAIN_LOG_H

#include <stdio.h>

#include "common/fail.h"

typedef struct {
    uint64_t epoch; /* from 1 */
    double train_loss, test_loss, test_accuracy;
    double seconds; /* of training, without the test */
    talweg_stats stats;
} epoch_result;

typedef struct {
    const char *path;
    FILE *file;
} csv_log;

/* Keeps the rows of the first `epochs_done` epochs. With a NULL `path`, nothing is logged. */
bool log_open(csv_log *out, const char *path, uint64_t epochs_done);
void log_close(csv_log *self);

bool log_epoch(const csv_log *self, const epoch_result *result);

#endif
