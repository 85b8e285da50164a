#ifndef BENCH_TUNE_H
#define BENCH_TUNE_H

#include "harness/session.h"

/* Searches for the tuning that makes AdamW fastest, and leaves it in force on the device. */
bool tune(bench_session *session);

#endif
