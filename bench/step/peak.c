/* The contender "peak": the limit of a step that is bound by arithmetic. */
#include "bench_kernels.h"
#include "step/contenders.h"

typedef struct {
    unsigned width, chains;
} peak_shape;

/* A core needs more chains than it has multiply-adds under way, and all of them in its registers.
 * These suit AVX-512, AVX2, NEON and SSE, and the fastest counts. */
static const peak_shape cpu_shapes[] = {{16, 12}, {8, 12}, {4, 24}, {4, 12}};
static const peak_shape gpu_shape = {1, 12};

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

/* Replaces the kernel, and checks its result. */
static bool take_shape(peak *p, peak_shape shape, double multiply_adds)
{
    release_kernels(&p->kernel, 1);
    p->kernel = NULL;
    char options[64];
    snprintf(options, sizeof options, "-w -DCHAINS=%u -Dvec=float%.0u", shape.chains,
             shape.width > 1 ? shape.width : 0);
    TRY(create_kernels(&p->kernel, p->device, source_step_peak, options, (const char *[]){"peak"},
                       1));
    const float factor = 0.5F;
    const cl_uint turns =
        (cl_uint)ceil(multiply_adds / (double)(p->items * shape.width * shape.chains));
    const argument arguments[] = {ARG(p->out), ARG(factor), ARG(turns)};
    for (cl_uint i = 0; i < COUNT(arguments); i++)
        TRY_CL(clSetKernelArg, p->kernel, i, arguments[i].size, arguments[i].value);

    /* Each turn halves a chain's distance from 1. */
    double seconds;
    float found;
    TRY(run(&seconds, p, 1));
    TRY_CL(clEnqueueReadBuffer, talweg_device_queue(p->device), p->out, CL_TRUE, 0, sizeof found,
           &found, 0, NULL, NULL);
    const double chains = shape.chains;
    const double expected = chains + chains * (chains - 3) / 2 * pow(0.5, turns);
    return fabs(found - expected) < 1e-3 || FAIL("peak: %g is not %g", found, expected);
}

bool open_peak(bench_race *race, const bench_job *job)
{
    if (!admits(race, "peak", 0))
        return true;
    const bool on_gpu = race->session->on_gpu;
    peak *p = allocate(1, sizeof *p);
    *p = (peak){race->session->device, .items = on_gpu ? 1 << 20 : 1 << 10, on_gpu ? 128 : 1};
    const bench_contender *self = enter(race, (bench_contender){"peak", "", p, run, close_peak});
    peak_shape best = on_gpu ? gpu_shape : cpu_shapes[0]; /* the widest */
    TRY(create_buffer(&p->out, p->device, p->items * best.width * sizeof(float), NULL));

    const double multiply_adds = count_multiply_adds(&job->model);
    double least = INFINITY;
    for (size_t i = 0; !on_gpu && i < COUNT(cpu_shapes); i++) {
        double seconds;
        TRY(take_shape(p, cpu_shapes[i], multiply_adds) && time_alone(&seconds, self));
        if (seconds < least) {
            least = seconds;
            best = cpu_shapes[i];
        }
    }
    return take_shape(p, best, multiply_adds);
}
