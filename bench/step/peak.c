/* The contender "peak": the limit of a step that is bound by arithmetic. */
#include "bench_kernels.h"
#include "step/contenders.h"

enum {
    CHAINS =
        12 /* more than the multiply-adds that a core has under way, and within its registers */
};

typedef struct {
    talweg_device *device;
    cl_kernel kernel;
    cl_mem out;
    size_t items, group_size;
} peak;

static bool run(double *seconds, void *state, size_t steps)
{
    const peak *p = state;
    const double start = now();
    for (size_t i = 0; i < steps; i++)
        TRY_CL(clEnqueueNDRangeKernel, talweg_device_queue(p->device), p->kernel, 1, NULL,
               &p->items, &p->group_size, 0, NULL, NULL);
    TRY_CL(clFinish, talweg_device_queue(p->device));
    *seconds = now() - start;
    return true;
}

static void close_peak(void *state)
{
    peak *p = state;
    release_kernels(&p->kernel, 1);
    release_buffer(p->out);
    free(p);
}

/* Of five iterations as docs/rules.md describes them, with exactly half of each symmetric product.
 */
static double count_multiply_adds(const bench_model *model)
{
    double count = 0;
    for (const model_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        const double n = fmin((double)t->shape[0], (double)t->shape[1]);
        count += n * n * (3 * (double)t->count / n + 7 * n);
    }
    return count;
}

bool open_peak(bench_race *race, const bench_job *job)
{
    if (!admits(race, "peak", 0))
        return true;
    const bool on_gpu = race->session->on_gpu;
    const size_t width = on_gpu ? 1 : 16;
    peak *p = allocate(1, sizeof *p);
    *p = (peak){race->session->device, .items = on_gpu ? 1 << 20 : 1 << 10, on_gpu ? 128 : 1};
    enter(race, (bench_contender){"peak", "", p, run, close_peak});

    char options[64];
    snprintf(options, sizeof options, "-w -DCHAINS=%d -Dvec=float%s", CHAINS, on_gpu ? "" : "16");
    TRY(create_kernels(&p->kernel, p->device, source_step_peak, options, (const char *[]){"peak"},
                       1));
    TRY(create_buffer(&p->out, p->device, p->items * width * sizeof(float), NULL));
    const float factor = 0.5F;
    const cl_uint turns =
        (cl_uint)ceil(count_multiply_adds(&job->model) / (double)(p->items * width * CHAINS));
    const argument arguments[] = {ARG(p->out), ARG(factor), ARG(turns)};
    for (cl_uint i = 0; i < COUNT(arguments); i++)
        TRY_CL(clSetKernelArg, p->kernel, i, arguments[i].size, arguments[i].value);

    /* Each turn halves a chain's distance from 1. */
    double seconds;
    float found;
    TRY(run(&seconds, p, 1));
    TRY_CL(clEnqueueReadBuffer, talweg_device_queue(p->device), p->out, CL_TRUE, 0, sizeof found,
           &found, 0, NULL, NULL);
    const double expected = CHAINS + CHAINS * (CHAINS - 3) / 2.0 * pow(0.5, turns);
    return fabs(found - expected) < 1e-3 || FAIL("peak: %g is not %g", found, expected);
}
