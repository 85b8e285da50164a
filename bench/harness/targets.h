#ifndef BENCH_TARGETS_H
#define BENCH_TARGETS_H

#include "harness/session.h"

/* Prints the project's speed targets that the session's results bear on, and whether they hold. */
void print_targets(const bench_session *session);

#endif
