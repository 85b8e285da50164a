/* The contenders "clblast" and "per-tensor": AdamW over four buffers for each tensor. */
#include <clblast_c.h>

#include "bench_kernels.h"
#include "step/contenders.h"

typedef struct {
    cl_mem w, g, m, v;
    cl_uint count;
} buffers;

typedef struct {
    talweg_device *device;
    bool chained;
    cl_kernel kernel;
    size_t group_size;
    double t;
    size_t count;
    buffers tensors[];
} by_hand;

static bool enqueue_step(by_hand *h)
{
    cl_command_queue queue = talweg_device_queue(h->device);
    h->t++;
    const float rate = (float)(1e-3 / (1 - pow(0.9, h->t)));
    const float second_scale = (float)(1 / (1 - pow(0.999, h->t)));
    for (const buffers *b = h->tensors; b < h->tensors + h->count; b++) {
        if (h->chained) {
            TRY_CL(CLBlastSscal, b->count, 1 - 1e-5F, b->w, 0, 1, &queue, NULL);
            TRY_CL(CLBlastSscal, b->count, 0.9F, b->m, 0, 1, &queue, NULL);
            TRY_CL(CLBlastSaxpy, b->count, 0.1F, b->g, 0, 1, b->m, 0, 1, &queue, NULL);
            TRY_CL(CLBlastShad, b->count, 0.001F, b->g, 0, 1, b->g, 0, 1, 0.999F, b->v, 0, 1,
                   &queue, NULL);
        }
        const argument arguments[] = {ARG(b->w),     ARG(b->g), ARG(b->m),        ARG(b->v),
                                      ARG(b->count), ARG(rate), ARG(second_scale)};
        for (cl_uint i = 0; i < COUNT(arguments); i++)
            TRY_CL(clSetKernelArg, h->kernel, i, arguments[i].size, arguments[i].value);
        const size_t items = (b->count + h->group_size - 1) / h->group_size * h->group_size;
        TRY_CL(clEnqueueNDRangeKernel, queue, h->kernel, 1, NULL, &items, &h->group_size, 0, NULL,
               NULL);
    }
    return true;
}

static bool run(double *seconds, void *state, size_t steps)
{
    by_hand *h = state;
    const double start = now();
    for (size_t i = 0; i < steps; i++)
        TRY(enqueue_step(h));
    TRY_CL(clFinish, talweg_device_queue(h->device));
    *seconds = now() - start;
    return true;
}

static void close_by_hand(void *state)
{
    by_hand *h = state;
    for (const buffers *b = h->tensors; b < h->tensors + h->count; b++) {
        const cl_mem all[] = {b->w, b->g, b->m, b->v};
        for (size_t i = 0; i < COUNT(all); i++)
            release_buffer(all[i]);
    }
    release_kernels(&h->kernel, 1);
    if (h->chained)
        CLBlastClearCache();
    free(h);
}

static bool fill(by_hand *h, const bench_model *model, float *values)
{
    for (size_t i = 0; i < model->count; i++) {
        buffers *b = &h->tensors[i];
        b->count = model->tensors[i].count;
        const size_t bytes = b->count * sizeof *values;
        repeat_numbers(values, random_numbers()->weights, &model->tensors[i]);
        TRY(create_buffer(&b->w, h->device, bytes, values));
        repeat_numbers(values, random_numbers()->gradients, &model->tensors[i]);
        TRY(create_buffer(&b->g, h->device, bytes, values));
        memset(values, 0, bytes);
        TRY(create_buffer(&b->m, h->device, bytes, values));
        TRY(create_buffer(&b->v, h->device, bytes, values));
    }
    return true;
}

static bool check(by_hand *h, const bench_job *job, const char *name)
{
    double seconds;
    TRY(run(&seconds, h, CHECKED_STEPS));
    for (size_t i = 0; i < h->count; i++) {
        const buffers *b = &h->tensors[i];
        TRY_CL(clEnqueueReadBuffer, talweg_device_queue(h->device), b->w, CL_TRUE, 0,
               b->count * sizeof(float), job->values, 0, NULL, NULL);
        TRY(check_parameters(job, name, i, b->count));
    }
    return true;
}

bool open_by_hand(bench_race *race, const bench_job *job, const char *name)
{
    if (!job->workload.by_hand || !admits(race, name, job->memory))
        return true;
    const bool chained = is_named(name, "clblast");
    by_hand *h = allocate(1, sizeof *h + job->model.count * sizeof *h->tensors);
    *h = (by_hand){race->session->device, chained, .count = job->model.count};
    enter(race, (bench_contender){name, "", h, run, close_by_hand, job->bytes_moved, job->memory});

    const char *kernel = chained ? "finish_adamw" : "adamw";
    TRY(create_kernels(&h->kernel, h->device, source_step_by_hand, "-w", &kernel, 1));
    TRY_CL(clGetKernelWorkGroupInfo, h->kernel, talweg_device_id(h->device),
           CL_KERNEL_WORK_GROUP_SIZE, sizeof h->group_size, &h->group_size, NULL);
    if (h->group_size > 256)
        h->group_size = 256;
    return fill(h, &job->model, job->values) && check(h, job, name);
}
