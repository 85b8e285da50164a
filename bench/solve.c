/* An L-BFGS iteration in fp64, beside libLBFGS. Both minimise one stiff quadratic, and the time
 * spent in it is left out. */
#include <lbfgs.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include <talweg/solve.h>

#include "step/stream.h"
#include "workloads.h"

enum {
    HISTORY = 10,
    FILLING_STEPS = HISTORY + 1,
    /* The history twice, ten more passes over a vector, and the seven vectors beside it. */
    PASSES = 4 * HISTORY + 10,
    VECTORS = 2 * HISTORY + 7,
    PEER_VECTORS = 2 * HISTORY + 6
};

/* Its curvatures span eight orders of magnitude, so that no run of the benchmark solves it. */
static double quadratic(const double *x, double *gradient, size_t size)
{
    double value = 0;
    for (size_t i = 0; i < size; i++) {
        const double root = (double)(1 + i % 10007), slope = root * root * (x[i] - 1);
        value += slope * (x[i] - 1) / 2;
        if (gradient)
            gradient[i] = slope;
    }
    return value;
}

/* From 0, the steps that fill the history lower the value a hundredfold and more. */
static bool check_progress(const char *name, const double *x, size_t size)
{
    const double mean_start = 10007.0 * 10007 / 6, mean = quadratic(x, NULL, size) / (double)size;
    return mean < mean_start / 100 ||
           FAIL("%s has only lowered the value from %g to %g", name, mean_start, mean);
}

typedef struct {
    talweg_solver *solver;
    double left_out;
} our_run;

static bool evaluate_mapped(talweg_call *call)
{
    const size_t bytes = call->size * sizeof(double);
    cl_int code;
    double *x = clEnqueueMapBuffer(call->queue, call->x.buffer, CL_TRUE, CL_MAP_READ, 0, bytes, 0,
                                   NULL, NULL, &code);
    TRY(cl_ok(code, "clEnqueueMapBuffer"));
    double *gradient = clEnqueueMapBuffer(call->queue, call->out.buffer, CL_TRUE, CL_MAP_WRITE, 0,
                                          bytes, 0, NULL, NULL, &code);
    if (code == CL_SUCCESS)
        call->value = quadratic(x, gradient, call->size);
    TRY_CL(clEnqueueUnmapMemObject, call->queue, call->x.buffer, x, 0, NULL, NULL);
    TRY(cl_ok(code, "clEnqueueMapBuffer"));
    TRY_CL(clEnqueueUnmapMemObject, call->queue, call->out.buffer, gradient, 0, NULL, NULL);
    return cl_ok(clFinish(call->queue), "clFinish");
}

static talweg_reply our_objective(talweg_call *call, void *user)
{
    our_run *run = user;
    const bool idle = cl_ok(clFinish(call->queue), "clFinish");
    const double start = now();
    const bool ok = idle && evaluate_mapped(call);
    run->left_out += now() - start;
    return ok ? TALWEG_CONTINUE : TALWEG_FAIL;
}

/* An iteration ends with a wait of its own. */
static bool step_ours(double *seconds, void *state, size_t steps)
{
    our_run *run = state;
    run->left_out = 0;
    const double start = now();
    for (size_t i = 0; i < steps; i++) {
        talweg_report report;
        TRY_TALWEG(talweg_solver_iterate(&report, run->solver));
        if (report.outcome != TALWEG_RUNNING)
            return FAIL("the solve ended early: %s", talweg_outcome_text(report.outcome));
    }
    *seconds = now() - start - run->left_out;
    return true;
}

static void close_ours(void *state)
{
    our_run *run = state;
    talweg_solver_destroy(run->solver);
    free(run);
}

static bool open_ours(bench_race *race, const bench_session *session)
{
    const size_t size = race->elements;
    const double bytes = (double)size * sizeof(double);
    if (!admits(session, race, "talweg", VECTORS * bytes))
        return true;
    our_run *run = calloc(1, sizeof *run);
    TRY(run || FAIL("out of memory"));
    enter(race, (bench_contender){"talweg", "", run, step_ours, close_ours, PASSES * bytes,
                                  VECTORS * bytes});
    char spec[64];
    snprintf(spec, sizeof spec, "lbfgs dtype=fp64 gtol=0 history=%d", HISTORY);
    TRY_TALWEG(talweg_solver_create(&run->solver, session->device, spec, size));
    TRY_TALWEG(talweg_solver_set_callback(run->solver, TALWEG_OBJECTIVE, our_objective, run));
    double seconds, *x = malloc(size * sizeof *x);
    const bool ok = (x || FAIL("out of memory")) && step_ours(&seconds, run, FILLING_STEPS) &&
                    talweg_ok(talweg_solver_read(run->solver, "x", x, size)) &&
                    check_progress("talweg", x, size);
    free(x);
    return ok;
}

/* libLBFGS runs a whole solve in one call. To take turns, it gets a thread that meets the main one
 * at a barrier before and after each turn. */
typedef struct {
    pthread_t thread;
    pthread_barrier_t meeting;
    double *x;
    size_t size;
    size_t steps; /* left in this turn; a turn of none ends the thread */
    double seconds;
    bool ended;
} peer_run;

static double peer_objective(void *user, const double *x, double *gradient, int size, double step)
{
    (void)step;
    peer_run *run = user;
    run->seconds += now();
    const double value = quadratic(x, gradient, (size_t)size);
    run->seconds -= now();
    return value;
}

static bool await_turn(peer_run *run)
{
    pthread_barrier_wait(&run->meeting);
    run->seconds = -now();
    return run->steps > 0;
}

static int after_peer_step(void *user, const double *x, const double *gradient, double value,
                           double x_norm, double gradient_norm, double step, int size,
                           int iteration, int trials)
{
    (void)x, (void)gradient, (void)value, (void)x_norm, (void)gradient_norm, (void)step;
    (void)size, (void)iteration, (void)trials;
    peer_run *run = user;
    if (--run->steps > 0)
        return 0;
    run->seconds += now();
    pthread_barrier_wait(&run->meeting);
    return !await_turn(run);
}

static void *run_peer(void *state)
{
    peer_run *run = state;
    lbfgs_parameter_t settings;
    lbfgs_parameter_init(&settings);
    settings.m = HISTORY;
    settings.epsilon = 0;
    if (await_turn(run))
        lbfgs((int)run->size, run->x, NULL, peer_objective, after_peer_step, run, &settings);
    run->ended = true;
    if (run->steps > 0)
        pthread_barrier_wait(&run->meeting);
    return NULL;
}

static bool step_peer(double *seconds, void *state, size_t steps)
{
    peer_run *run = state;
    run->steps = steps;
    pthread_barrier_wait(&run->meeting);
    pthread_barrier_wait(&run->meeting);
    *seconds = run->seconds;
    return !run->ended || FAIL("libLBFGS ended early");
}

static void close_peer(void *state)
{
    peer_run *run = state;
    if (!run->ended)
        pthread_barrier_wait(&run->meeting);
    pthread_join(run->thread, NULL);
    pthread_barrier_destroy(&run->meeting);
    lbfgs_free(run->x);
    free(run);
}

static bool start_peer(peer_run *run)
{
    TRY(pthread_barrier_init(&run->meeting, NULL, 2) == 0);
    if (pthread_create(&run->thread, NULL, run_peer, run) == 0)
        return true;
    pthread_barrier_destroy(&run->meeting);
    return false;
}

static bool open_peer(bench_race *race, const bench_session *session)
{
    const double bytes = (double)race->elements * PEER_VECTORS * sizeof(double);
    if (!admits(session, race, "liblbfgs", session->on_gpu ? 0 : bytes))
        return true;
    peer_run *run = calloc(1, sizeof *run);
    double *x = lbfgs_malloc((int)race->elements), seconds;
    if (run)
        *run = (peer_run){.x = x, .size = race->elements};
    if (!run || !x || !start_peer(run)) {
        lbfgs_free(x);
        free(run);
        return FAIL("no memory or no thread for libLBFGS");
    }
    enter(race, (bench_contender){"liblbfgs", "on the host", run, step_peer, close_peer, 0, bytes});
    return step_peer(&seconds, run, FILLING_STEPS) && check_progress("libLBFGS", x, run->size);
}

/* Nearly all of an iteration's traffic is reading, in two passes. */
static bool open_limit(bench_race *race, const bench_session *session)
{
    const bench_traffic reading = {1, {sizeof(float)}, {{READS}, {READS}}};
    return open_stream(race, session, &reading, race->elements * PASSES);
}

static bool has_fp64(const talweg_device *device)
{
    cl_device_fp_config config = 0;
    clGetDeviceInfo(talweg_device_id(device), CL_DEVICE_DOUBLE_FP_CONFIG, sizeof config, &config,
                    NULL);
    return config != 0;
}

void race_lbfgs(bench_session *session)
{
    bench_race race = {"lbfgs", "An L-BFGS iteration in fp64 with history 10, less its callback",
                       (size_t)1 << (session->quick ? 18 : 22)};
    if (!wants_race(session, &race))
        return;
    if (has_fp64(session->device))
        run_race(session, &race,
                 open_ours(&race, session) && (race.count == 0 || (open_limit(&race, session) &&
                                                                   open_peer(&race, session))));
    else
        remark("lbfgs: left out, since the device has no fp64");
}
