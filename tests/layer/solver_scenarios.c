/* Each solver takes its first iterations on f = sum of (i + 1) x[i]^2 / 2. */
#include "layer/scenario.h"

enum {
    SIZE = 2
};

/* Sets `out` to the Hessian times `in`, and `value` to f(in). */
static talweg_reply multiply(talweg_call *call, talweg_view in)
{
    float x[SIZE];
    if (clEnqueueReadBuffer(call->queue, in.buffer, CL_TRUE, 0, sizeof x, x, 0, NULL, NULL))
        return TALWEG_FAIL;
    const float product[SIZE] = {x[0], 2 * x[1]};
    call->value = (x[0] * product[0] + x[1] * product[1]) / 2;
    return clEnqueueWriteBuffer(call->queue, call->out.buffer, CL_TRUE, 0, sizeof product, product,
                                0, NULL, NULL)
               ? TALWEG_FAIL
               : TALWEG_CONTINUE;
}

static talweg_reply objective(talweg_call *call, void *user)
{
    (void)user;
    return multiply(call, call->x);
}

static talweg_reply product(talweg_call *call, void *user)
{
    (void)user;
    return multiply(call, call->vector);
}

static talweg_reply objective_on_host(talweg_call *call, void *user)
{
    (void)user;
    const float *x = call->host_x;
    float *gradient = call->host_out;
    gradient[0] = x[0];
    gradient[1] = 2 * x[1];
    call->value = (x[0] * gradient[0] + x[1] * gradient[1]) / 2;
    return TALWEG_CONTINUE;
}

/* The gradient also serves as the residuals of a fit. */
static bool is_fit(const scene *s)
{
    return strncmp(s->spec, "lm", strlen("lm")) == 0;
}

static bool is_linear(const scene *s)
{
    return strncmp(s->spec, "linear-cg", strlen("linear-cg")) == 0;
}

static void set_up(bool *ready, scene *s)
{
    *ready = false;
    CALL(talweg_solver_create(&s->solver, s->device, s->spec, SIZE));
    CALL(talweg_solver_set(s->solver, "max_iterations", 2));
    CALL(talweg_solver_write(s->solver, "x", (const double[]){3, 2}, SIZE));
    if (is_linear(s)) {
        CALL(talweg_solver_set_callback(s->solver, TALWEG_PRODUCT, product, NULL));
        CALL(talweg_solver_copy(s->solver, "rhs", (talweg_view){s->buffer, 1}));
    } else if (is_fit(s)) {
        CALL(talweg_solver_set_host_callback(s->solver, TALWEG_RESIDUALS, objective_on_host, NULL));
    } else if (strstr(s->spec, "l1")) {
        CALL(talweg_solver_set_host_callback(s->solver, TALWEG_OBJECTIVE, objective_on_host, NULL));
    } else {
        CALL(talweg_solver_set_callback(s->solver, TALWEG_OBJECTIVE, objective, NULL));
    }
    *ready = true;
}

static void solve(scene *s)
{
    bool ready;
    double x[SIZE];
    set_up(&ready, s);
    if (!ready)
        return;
    CALL(talweg_solver_run(NULL, s->solver));
    CALL(talweg_solver_read(s->solver, "x", x, SIZE));
    /* A failure may cost a method its history, so the points differ; each is lower all the same. */
    s->results[0] = x[0] * x[0] + 2 * x[1] * x[1] < 3 * 3 + 2 * 2 * 2;
}

static void examine(scene *s)
{
    bool ready;
    talweg_curvature curvature;
    talweg_gradient_check check;
    set_up(&ready, s);
    if (!ready)
        return;
    CALL(talweg_solver_classify(&curvature, s->solver));
    CALL(talweg_solver_check_gradient(&check, s->solver));
    s->results[0] = (float)curvature.largest;
    s->results[1] = (float)check.verdict;
}

const scenario solver_scenarios[] = {
    {"lbfgs", solve, "lbfgs history=2"},
    {"bounded lbfgs", solve, "lbfgs history=2 lower=0.5"},
    {"lbfgs on the host", solve, "lbfgs history=2 l1=0.1"},
    {"cg", solve, "cg"},
    {"newton-cg", solve, "newton-cg"},
    {"bfgs", solve, "bfgs"},
    {"newton", solve, "newton"},
    {"lm", solve, "lm residuals=2 lower=-1"},
    {"linear-cg", solve, "linear-cg"},
    {"examining", examine, "cg"},
    {0},
};
