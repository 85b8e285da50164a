/* The contender "talweg". */
#include <math.h>
#include <stdlib.h>

#include "step/contenders.h"

static bool run(double *seconds, void *opt, size_t steps)
{
    const double start = now();
    for (size_t i = 0; i < steps; i++)
        TRY_TALWEG(talweg_step(opt));
    TRY_TALWEG(talweg_wait(opt));
    *seconds = now() - start;
    return true;
}

static void close_talweg(void *opt)
{
    talweg_optimizer_destroy(opt);
}

static bool bind_new_buffer(talweg_device *device, talweg_tensor *tensor, const char *role,
                            size_t count)
{
    cl_mem buffer;
    TRY(create_buffer(&buffer, device, count * sizeof(float), NULL));
    const bool ok = talweg_ok(talweg_bind(tensor, role, buffer, 0));
    release_buffer(buffer);
    return ok;
}

static bool add_tensors(talweg_optimizer *opt, talweg_device *device, const bench_job *job)
{
    for (size_t i = 0; i < job->model.count; i++) {
        const model_tensor *shape = &job->model.tensors[i];
        char name[32];
        snprintf(name, sizeof name, "tensor%zu", i);
        talweg_tensor *tensor;
        TRY_TALWEG(talweg_add_tensor(&tensor, opt, name, shape->rank, shape->shape, NULL));
        if (job->workload.bound)
            TRY(bind_new_buffer(device, tensor, "param", shape->count) &&
                bind_new_buffer(device, tensor, "grad", shape->count));
    }
    return talweg_ok(talweg_allocate(opt));
}

static bool fill(talweg_optimizer *opt, const bench_job *job, float *values)
{
    for (size_t i = 0; i < job->model.count; i++) {
        const model_tensor *tensor = &job->model.tensors[i];
        repeat_numbers(values, random_numbers()->weights, tensor);
        TRY_TALWEG(talweg_write(talweg_tensor_at(opt, i), "param", values, tensor->count));
        repeat_numbers(values, random_numbers()->gradients, tensor);
        for (size_t k = 0; job->workload.treatment == FULL_RECIPE && k < tensor->count; k++)
            values[k] *= LOSS_SCALE;
        TRY_TALWEG(talweg_write(talweg_tensor_at(opt, i), "grad", values, tensor->count));
    }
    return true;
}

/* Adam hardly minds the gradient's scale, so its parameters would not show a wrong norm. */
static bool check_norm(talweg_optimizer *opt, const bench_job *job)
{
    talweg_stats stats;
    TRY_TALWEG(talweg_stats_read(&stats, opt, NULL));
    return fabs(stats.grad_norm / job->gradient_norm - 1) < 1e-5 ||
           FAIL("talweg is wrong: the gradient's norm is %.9g, and should be %.9g", stats.grad_norm,
                job->gradient_norm);
}

static bool check(talweg_optimizer *opt, const bench_job *job, float *values)
{
    double seconds;
    TRY(run(&seconds, opt, 1));
    TRY(job->workload.treatment == PLAIN || check_norm(opt, job));
    TRY(run(&seconds, opt, CHECKED_STEPS - 1));
    for (size_t i = 0; i < job->model.count; i++) {
        const size_t count = job->model.tensors[i].count;
        TRY_TALWEG(talweg_read(talweg_tensor_at(opt, i), "param", values, count));
        TRY(check_parameters(job, "talweg", i, values, count));
    }
    return true;
}

bool open_talweg(bench_race *race, const bench_session *session, const bench_job *job,
                 const char *name)
{
    if (!admits(session, race, name, job->memory))
        return true;
    talweg_optimizer *opt;
    TRY_TALWEG(talweg_optimizer_create(&opt, session->device, job->spec));
    bench_contender *self =
        enter(race, (bench_contender){name, "", opt, run, close_talweg, job_traffic(job)});
    TRY(add_tensors(opt, session->device, job));

    uint64_t allocated;
    TRY_TALWEG(talweg_memory(&allocated, opt, NULL));
    const size_t callers = job->workload.bound ? 2 * sizeof(float) * job->model.elements : 0;
    self->memory = (double)(allocated + callers);

    float *values = malloc(job->model.largest * sizeof *values);
    const bool ok =
        values ? fill(opt, job, values) && check(opt, job, values) : FAIL("out of memory");
    free(values);
    return ok;
}
