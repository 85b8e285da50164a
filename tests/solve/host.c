#include "solve/host.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const char *const dtypes[2] = {"fp32", "fp64"};

void for_every_method(const char *name, void (*test)(const char *method))
{
    printf("\n%s:", name);
    for (size_t i = 0; talweg_method_at(i / 2); i++) {
        char spec[64];
        snprintf(spec, sizeof spec, "%s dtype=%s", talweg_method_at(i / 2)->name, dtypes[i % 2]);
        if (strstr(spec, "linear-cg") || strstr(spec, "lm "))
            continue;
        printf(" %s,", spec);
        fflush(stdout);
        test(spec);
    }
}

void add_all(TCase *tests, const TTest *const *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tcase_add_test(tests, list[i]);
}

/* Check writes to a pipe for every assertion that passes, which is too slow for a callback. */
#define INSIST(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg("%s", #condition);                                                        \
    } while (0)

static double *allocate(size_t count)
{
    double *values = calloc(count, sizeof *values);
    INSIST(values);
    return values;
}

static double *download(const host_problem *problem, const talweg_call *call, talweg_view view,
                        const void *on_host)
{
    double *values = allocate(call->size);
    float *narrow = (float *)allocate(call->size);
    INSIST(view.offset == 0);
    void *elements = problem->fp64 ? (void *)values : narrow;
    const size_t bytes = call->size * (problem->fp64 ? sizeof(double) : sizeof(float));
    if (problem->on_host)
        memcpy(elements, on_host, bytes);
    else
        INSIST(clEnqueueReadBuffer(call->queue, view.buffer, CL_TRUE, 0, bytes, elements, 0, NULL,
                                   NULL) == CL_SUCCESS);
    for (size_t i = 0; !problem->fp64 && i < call->size; i++)
        values[i] = narrow[i];
    free(narrow);
    return values;
}

static double scaled(const host_problem *problem, double value)
{
    value *= problem->scale != 0 ? problem->scale : 1;
    return problem->fp64 ? value : (float)value;
}

/* Frees `values`. */
static void upload(const host_problem *problem, const talweg_call *call, double *values,
                   size_t count)
{
    float *narrow = (float *)allocate(count);
    for (size_t i = 0; i < count; i++) {
        values[i] = scaled(problem, values[i]);
        narrow[i] = (float)values[i];
    }
    INSIST(call->out.offset == 0);
    const void *elements = problem->fp64 ? (void *)values : narrow;
    const size_t bytes = count * (problem->fp64 ? sizeof(double) : sizeof(float));
    if (problem->on_host)
        memcpy(call->host_out, elements, bytes);
    else
        INSIST(clEnqueueWriteBuffer(call->queue, call->out.buffer, CL_TRUE, 0, bytes, elements, 0,
                                    NULL, NULL) == CL_SUCCESS);
    free(narrow);
    free(values);
}

static talweg_reply objective(talweg_call *call, void *user)
{
    host_problem *problem = user;
    if (++problem->calls == problem->last_call)
        return problem->last_reply;
    double *x = download(problem, call, call->x, call->host_x), *gradient = allocate(call->size);
    for (size_t i = 0; i < call->size; i++)
        INSIST(isfinite(x[i]) && (!problem->lower || x[i] >= problem->lower[i]) &&
               (!problem->upper || x[i] <= problem->upper[i]));
    call->value = scaled(problem, problem->function(problem, x, gradient));
    problem->lowest = fmin(problem->lowest, call->value);
    upload(problem, call, gradient, call->size);
    free(x);
    return TALWEG_CONTINUE;
}

static double *hessian_at(const host_problem *problem, const talweg_call *call)
{
    double *x = download(problem, call, call->x, call->host_x),
           *matrix = allocate(call->size * call->size);
    problem->hessian(problem, x, matrix);
    free(x);
    return matrix;
}

static talweg_reply hessian(talweg_call *call, void *user)
{
    upload(user, call, hessian_at(user, call), call->size * call->size);
    return TALWEG_CONTINUE;
}

static talweg_reply product(talweg_call *call, void *user)
{
    const host_problem *problem = user;
    const size_t n = call->size;
    double *vector = download(problem, call, call->vector, call->host_vector), *out = allocate(n);
    if (problem->product) {
        problem->product(problem, vector, out);
    } else {
        double *matrix = hessian_at(problem, call);
        for (size_t i = 0; i < n * n; i++)
            out[i / n] += matrix[i] * vector[i % n];
        free(matrix);
    }
    upload(problem, call, out, n);
    free(vector);
    return TALWEG_CONTINUE;
}

void open_solver(host_problem *problem, const double *start, const char *spec, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, spec);
    vsnprintf(text, sizeof text, spec, arguments);
    va_end(arguments);
    talweg_device *device = problem->device ? problem->device : test_device();
    const talweg_status status =
        talweg_solver_create(&problem->solver, device, text, problem->size);
    if (status == TALWEG_INVALID && strstr(talweg_last_error(), "has no fp64")) {
        printf("the rest of %s is skipped: the device has no fp64\n", tcase_name());
        exit(EXIT_SUCCESS);
    }
    OK(status);

    talweg_solver *solver = problem->solver;
    double dtype;
    OK(talweg_solver_get(&dtype, solver, "dtype"));
    problem->fp64 = dtype != 0;
    problem->calls = 0;
    problem->lowest = INFINITY;
    __typeof__(talweg_solver_set_callback) *set =
        problem->on_host ? talweg_solver_set_host_callback : talweg_solver_set_callback;
    if (problem->function)
        OK(set(solver, TALWEG_OBJECTIVE, objective, problem));
    if (problem->hessian || problem->product)
        OK(set(solver, TALWEG_PRODUCT, product, problem));
    if (problem->hessian)
        OK(set(solver, TALWEG_HESSIAN, hessian, problem));
    if (start)
        OK(talweg_solver_write(solver, "x", start, problem->size));
}

talweg_report run_solver(host_problem *problem)
{
    talweg_report report;
    OK(talweg_solver_run(&report, problem->solver));
    return report;
}

void close_solver(host_problem *problem, double *x)
{
    if (x)
        OK(talweg_solver_read(problem->solver, "x", x, problem->size));
    talweg_solver_destroy(problem->solver);
    problem->solver = NULL;
}

static double rosenbrock_value(const host_problem *problem, const double *x, double *gradient)
{
    const double bend = x[1] - x[0] * x[0];
    gradient[0] = -400 * bend * x[0] - 2 * (1 - x[0]);
    gradient[1] = 200 * bend;
    return 100 * bend * bend + (1 - x[0]) * (1 - x[0]);
}

static void rosenbrock_hessian(const host_problem *problem, const double *x, double *out)
{
    out[0] = 1200 * x[0] * x[0] - 400 * x[1] + 2;
    out[1] = out[2] = -400 * x[0];
    out[3] = 200;
}

const host_problem rosenbrock = {2, rosenbrock_value, rosenbrock_hessian};
const double rosenbrock_start[2] = {-1.2, 1};

double rosenbrock_in_units(const host_problem *problem, const double *x, double *gradient)
{
    const double *units = problem->data;
    const double value =
        rosenbrock.function(problem, (double[]){x[0] / units[0], x[1] / units[1]}, gradient);
    gradient[0] /= units[0];
    gradient[1] /= units[1];
    return value;
}
