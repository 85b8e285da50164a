/* Those who can take a job's step. Each checks its result as it opens, and stays out of a race that
 * does not admit it or that it has no form for. */
#ifndef BENCH_CONTENDERS_H
#define BENCH_CONTENDERS_H

#include "step/job.h"

/* The contender's state is its talweg_optimizer. */
bool open_talweg(bench_race *race, const bench_session *session, const bench_job *job,
                 const char *name);

/* AdamW as OpenCL users write it: a chain of CLBlast calls, and a launch for each tensor. */
bool open_clblast(bench_race *race, const bench_session *session, const bench_job *job);
bool open_per_tensor(bench_race *race, const bench_session *session, const bench_job *job);

/* PyTorch's fastest eager form, and torch.compile. */
bool open_torch(bench_race *race, const bench_session *session, const bench_job *job);
bool open_compiled_torch(bench_race *race, const bench_session *session, const bench_job *job);

#endif
