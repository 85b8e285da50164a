/* What the user sees: progress on a terminal, a line an epoch, the CSV log and the JSON line. */
#ifndef TRAIN_REPORT_H
#define TRAIN_REPORT_H

#include <stdio.h>

#include "trainer.h"

typedef struct {
    uint64_t epoch; /* from 1 */
    double train_loss, test_loss, test_accuracy;
    double seconds; /* of training, without the test */
    talweg_stats stats;
} epoch_result;

typedef struct {
    const trainer *run;
    bool on_terminal;
    FILE *log;
    uint64_t epochs; /* reported by this process */
    double seconds;  /* their sum */
    epoch_result last;
} report;

/* Names the device and the model, and starts the log. */
bool report_open(report *out, const trainer *run);
void report_close(report *self);

void report_progress(const report *self, uint64_t epoch, size_t steps, double loss);
bool report_epoch(report *self, const epoch_result *result);
bool report_summary(const report *self);

#endif
