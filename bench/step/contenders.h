/* Those who can take a job's step. Each checks its result as it opens, and stays out of a race that
 * does not admit it or that it has no form for. */
#ifndef BENCH_CONTENDERS_H
#define BENCH_CONTENDERS_H

#include "step/job.h"

/* The contender's state is its talweg_optimizer. */
bool open_talweg(bench_race *race, const bench_job *job, const char *name);

/* The same, for a workload that no other contender shares. */
bool open_talweg_alone(bench_race *race, bench_workload workload, const char *name);

/* AdamW as OpenCL users write it: "clblast", a chain of its calls, or "per-tensor" launches. */
bool open_by_hand(bench_race *race, const bench_job *job, const char *name);

/* Beside Muon: "peak", as many multiply-adds as its products have, with nothing to load or store;
 * and "clblast", its iterations alone as CLBlast's users write them. */
bool open_peak(bench_race *race, const bench_job *job);
bool open_clblast_products(bench_race *race, const bench_job *job);

/* "torch", its fastest eager form, "compiled", or "talweg" through talweg.torch. One Python process
 * takes the steps of all. */
bool open_torch(bench_race *race, const bench_job *job, const char *name);
const char *torch_version(void); /* NULL unless that has started */
void stop_python(void);

/* Adam on a few rows of a table, beside the same in a short table. */
bool open_sparse(bench_race *race, model_recipe model);

#endif
