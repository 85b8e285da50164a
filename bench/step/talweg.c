/* The contender "talweg". */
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

static bool add_tensors(talweg_optimizer *opt, talweg_device *device, const bench_job *job)
{
    for (size_t i = 0; i < job->model.count; i++) {
        const model_tensor *shape = &job->model.tensors[i];
        char name[32];
        snprintf(name, sizeof name, "tensor%zu", i);
        talweg_tensor *tensor;
        TRY_TALWEG(talweg_add_tensor(&tensor, opt, name, shape->rank, shape->shape, NULL));
        for (int role = 0; job->workload.bound && role < 2; role++) {
            cl_mem buffer;
            TRY(create_buffer(&buffer, device, shape->count * sizeof(float), NULL));
            const talweg_status status = talweg_bind(tensor, role ? "grad" : "param", buffer, 0);
            release_buffer(buffer);
            TRY_TALWEG(status);
        }
    }
    return talweg_ok(talweg_allocate(opt));
}

static bool fill(talweg_optimizer *opt, const bench_job *job)
{
    float *values = job->values;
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

static bool check(talweg_optimizer *opt, const bench_job *job)
{
    double seconds;
    talweg_stats stats;
    TRY(run(&seconds, opt, 1));
    /* Adam hardly minds the gradient's scale, so its parameters would not show a wrong norm. */
    if (job->workload.treatment != PLAIN) {
        TRY_TALWEG(talweg_stats_read(&stats, opt, NULL));
        if (!(fabs(stats.grad_norm / job->gradient_norm - 1) < 1e-5))
            return FAIL("talweg is wrong: the gradient's norm is %.9g, and should be %.9g",
                        stats.grad_norm, job->gradient_norm);
    }
    TRY(run(&seconds, opt, CHECKED_STEPS - 1));
    for (size_t i = 0; i < job->model.count; i++) {
        const size_t count = job->model.tensors[i].count;
        TRY_TALWEG(talweg_read(talweg_tensor_at(opt, i), "param", job->values, count));
        TRY(check_parameters(job, "talweg", i, count));
    }
    return true;
}

/* SOAP turns its bases at each of its first 20 steps, and then once in a period. */
static bool reach_steady_steps(bench_contender *self)
{
    double period, seconds;
    TRY_TALWEG(talweg_get(&period, self->state, NULL, "precondition_frequency"));
    self->period = (size_t)period;
    return run(&seconds, self->state, 20 - CHECKED_STEPS);
}

bool open_talweg(bench_race *race, const bench_job *job, const char *name)
{
    race->elements = race->count == 0 ? job->model.elements : race->elements;
    if (!admits(race, name, job->memory))
        return true;
    talweg_optimizer *opt;
    TRY_TALWEG(talweg_optimizer_create(&opt, race->session->device, job->spec));
    bench_contender *self =
        enter(race, (bench_contender){name, "", opt, run, close_talweg, job->bytes_moved});
    TRY(!job->prepare || job->prepare(opt));
    TRY(add_tensors(opt, race->session->device, job));

    uint64_t allocated;
    TRY_TALWEG(talweg_memory(&allocated, opt, NULL));
    const size_t callers = job->workload.bound ? 2 * sizeof(float) * job->model.elements : 0;
    self->memory = (double)(allocated + callers);
    TRY(fill(opt, job) && check(opt, job));
    return job->rule->driver != TALWEG_ROTATED || reach_steady_steps(self);
}

bool open_talweg_alone(bench_race *race, bench_workload workload, const char *name)
{
    bench_job *job;
    const bool ok = job_create(&job, race->session, workload) && open_talweg(race, job, name);
    job_destroy(job);
    return ok;
}
