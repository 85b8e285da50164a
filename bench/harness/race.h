/* A race times contenders at one workload. A contender checks its result against something
 * independent as it opens, and enters the race. */
#ifndef BENCH_RACE_H
#define BENCH_RACE_H

#include "harness/session.h"

enum {
    MAX_CONTENDERS = 8
};

typedef struct {
    const char *name;
    char form[48]; /* which of its variants this is; may be empty */
    void *state;
    /* Takes `steps` steps, waits for them, and gives the time that they took. */
    bool (*run)(double *seconds, void *state, size_t steps);
    void (*close)(void *state); /* may be NULL */
    double traffic;             /* bytes that a step must move; 0 if not known */
    double memory;              /* bytes held; 0 if not known */
    size_t most_steps; /* in a turn, where `run` counts only a part of their time; 0 is any */
    size_t period;     /* if not 0, its steps differ, and a turn takes a multiple of this many */
} bench_contender;

typedef struct {
    bench_session *session;
    const char *name, *about;
    size_t elements;
    size_t least_turns;                         /* for each contender, however slow; 0 is 3 */
    bool abandoned;                             /* since Talweg itself does not fit */
    bench_contender contenders[MAX_CONTENDERS]; /* Talweg first */
    size_t count;
} bench_race;

/* Whether this contender is wanted, and `bytes` more fit beside those that have entered. */
bool admits(bench_race *race, const char *name, double bytes);

/* From here on the race closes the contender, so enter before whatever can fail. */
bench_contender *enter(bench_race *race, bench_contender entrant);

/* Warms the contenders up, times them in turns, reports them and closes them. Unless `opened`, it
 * only closes them. A failure is counted in the session, which goes on. */
void run_race(bench_race *race, bool opened);
void close_race(bench_race *race);

/* The median time of one step of a contender on its own, for choosing among its variants. */
bool time_alone(double *seconds, const bench_contender *contender);

/* Sorts `values`, and gives the one that a `share` of them lie below. */
double quantile(double *values, size_t count, double share);

#endif
