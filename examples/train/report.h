/* What the user sees: progress on a terminal, a line an epoch, the CSV log and the JSON line. */
#ifndef TRAIN_REPORT_H
#define TRAIN_REPORT_H

#include "log.h"
#include "trainer.h"

typedef struct {
    const trainer *run;
    bool on_terminal;
    csv_log log;
    uint64_t epochs; /* reported by this process */
    double seconds;  /* their sum */
} report;

/* Names the device and the model, and starts the log. */
bool report_open(report *out, const trainer *run, position start);
void report_close(report *self);

void report_progress(const report *self, position at);
bool report_epoch(report *self, const epoch_result *result);
bool report_interruption(const report *self, position at);
bool report_summary(const report *self, const epoch_result *last);

#endif
