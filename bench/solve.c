/* An L-BFGS iteration in fp64, beside libLBFGS. Both minimise one stiff quadratic, and the time
 * spent in it is left out. */
#include <lbfgs.h>

#include <talweg/solve.h>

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
    double x[]; /* a copy, for the check */
} our_run;

static bool evaluate(talweg_call *call, our_run *run)
{
    const size_t bytes = call->size * sizeof(double);
    TRY_CL(clFinish, call->queue);
    const double start = now();
    const cl_mem buffers[] = {call->x.buffer, call->out.buffer};
    double *mapped[2];
    for (size_t i = 0; i < 2; i++) {
        mapped[i] =
            clEnqueueMapBuffer(call->queue, buffers[i], CL_TRUE, i ? CL_MAP_WRITE : CL_MAP_READ, 0,
                               bytes, 0, NULL, NULL, NULL);
        TRY(mapped[i] || FAIL("cannot map the solver's vectors"));
    }
    call->value = quadratic(mapped[0], mapped[1], call->size);
    for (size_t i = 0; i < 2; i++)
        TRY_CL(clEnqueueUnmapMemObject, call->queue, buffers[i], mapped[i], 0, NULL, NULL);
    TRY_CL(clFinish, call->queue);
    run->left_out += now() - start;
    return true;
}

static talweg_reply our_objective(talweg_call *call, void *user)
{
    return evaluate(call, user) ? TALWEG_CONTINUE : TALWEG_FAIL;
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

static bool open_ours(bench_race *race)
{
    const size_t size = race->elements;
    const double bytes = (double)size * sizeof(double);
    if (!admits(race, "talweg", VECTORS * bytes))
        return true;
    our_run *run = allocate(1, sizeof *run + size * sizeof(double));
    enter(race, (bench_contender){"talweg", "", run, step_ours, close_ours, PASSES * bytes,
                                  VECTORS * bytes});
    char spec[64];
    snprintf(spec, sizeof spec, "lbfgs dtype=fp64 scale=1 gtol=0 history=%d", HISTORY);
    TRY_TALWEG(talweg_solver_create(&run->solver, race->session->device, spec, size));
    TRY_TALWEG(talweg_solver_set_callback(run->solver, TALWEG_OBJECTIVE, our_objective, run));
    double seconds;
    TRY(step_ours(&seconds, run, FILLING_STEPS));
    TRY_TALWEG(talweg_solver_read(run->solver, "x", run->x, size));
    return check_progress("talweg", run->x, size);
}

/* libLBFGS runs a whole solve in one call, so each turn starts anew, and its clock starts once
 * the history is full. */
typedef struct {
    int iterations;
    double start, seconds;
} peer_run;

static double peer_objective(void *user, const double *x, double *gradient, int size, double step)
{
    (void)step;
    const double start = now(), value = quadratic(x, gradient, (size_t)size);
    ((peer_run *)user)->start += now() - start;
    return value;
}

static int after_peer_step(void *user, const double *x, const double *gradient, double value,
                           double x_norm, double gradient_norm, double step, int size,
                           int iteration, int trials)
{
    (void)x, (void)gradient, (void)value, (void)x_norm, (void)gradient_norm, (void)step;
    (void)size, (void)trials;
    peer_run *run = user;
    if (iteration == FILLING_STEPS)
        run->start = now();
    if (iteration == run->iterations)
        run->seconds = now() - run->start;
    return iteration == run->iterations;
}

static bool step_peer(double *seconds, void *elements, size_t steps)
{
    const size_t size = *(size_t *)elements;
    lbfgs_parameter_t settings;
    lbfgs_parameter_init(&settings);
    settings.m = HISTORY;
    settings.epsilon = 0;
    peer_run run = {FILLING_STEPS + (int)steps};
    double *x = lbfgs_malloc((int)size);
    TRY(x || FAIL("out of memory"));
    lbfgs((int)size, x, NULL, peer_objective, after_peer_step, &run, &settings);
    const bool ok = check_progress("libLBFGS", x, size);
    lbfgs_free(x);
    *seconds = run.seconds;
    return ok && (run.seconds > 0 || FAIL("libLBFGS ended early"));
}

bool open_lbfgs(bench_race *race, model_recipe model)
{
    race->elements = race->session->quick ? model.elements / 16 : model.elements;
    cl_device_fp_config fp64 = 0;
    clGetDeviceInfo(talweg_device_id(race->session->device), CL_DEVICE_DOUBLE_FP_CONFIG,
                    sizeof fp64, &fp64, NULL);
    if (!fp64) {
        REMARK("%s: left out, since the device has no fp64", race->name);
        return true;
    }
    /* Nearly all of an iteration's traffic is reading, in two passes. */
    const bench_traffic reading = {1, {sizeof(float)}, {{READS}, {READS}}};
    TRY(open_ours(race) && open_stream(race, &reading, race->elements * PASSES));
    const double bytes = (double)race->elements * PEER_VECTORS * sizeof(double);
    if (admits(race, "liblbfgs", race->session->on_gpu ? 0 : bytes))
        enter(race, (bench_contender){"liblbfgs", "on the host", &race->elements, step_peer,
                                      .memory = bytes});
    return true;
}
