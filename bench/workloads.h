/* Each of these offers its workloads to the session, and races those that it wants. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include "harness/session.h"

void race_steps(bench_session *session);
void race_host_time(bench_session *session);
void race_zero_gradients(bench_session *session);
void race_sparse_rows(bench_session *session);
void race_lbfgs(bench_session *session);

#endif
