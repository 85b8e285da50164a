/* What talweg-bench can be asked to do. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include "step/contenders.h"

/* False past the last. */
bool workload_at(bench_workload *out, size_t index);
void race_workload(bench_session *session, bench_workload workload);

bool open_lbfgs(bench_race *race, model_recipe model);

/* Searches for the tuning that makes AdamW fastest, and leaves it in force on the device. */
bool tune(bench_session *session);
/* Opens a device, tests it against the reference and prints a report. */
bool check_device(bench_session *session, const char *selector, bool every_pair);

#endif
