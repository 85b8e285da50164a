#include "step/job.h"

#include <math.h>
#include <stdlib.h>

static const bench_storage fp32 = {"fp32", "", 0x1p-23, 1e-4, "float32"};

static const char *const treatment_options[] = {
    [PLAIN] = "",
    [CLIPPED] = "clip_norm=1",
    [FULL_RECIPE] = "loss_scale=dynamic clip_norm=1 ema=0.999 zero_grad=true",
};

/* What each pass of the leanest possible step does with a role. `state` is any other than these. */
typedef struct {
    access_kind param[MAX_PASSES], grad[MAX_PASSES], state[MAX_PASSES];
} role_accesses;

static role_accesses accesses_of(const bench_job *job)
{
    if (job->driver == TALWEG_ORTHOGONAL)
        return (role_accesses){{0}};
    if (job->driver == TALWEG_FACTORED)
        return (role_accesses){{0, READS, UPDATES}, {READS, READS, READS}};
    if (job->rule->whole == &whole_lamb)
        return (role_accesses){{READS, UPDATES}, {READS}, {UPDATES, READS}};
    if (job->rule->whole == &whole_lars)
        return (role_accesses){{READS, UPDATES}, {READS, READS}, {0, UPDATES}};
    if (job->workload.treatment == PLAIN)
        return (role_accesses){{UPDATES}, {READS}, {UPDATES}};
    const access_kind then = job->workload.treatment == FULL_RECIPE ? UPDATES : READS;
    return (role_accesses){{0, UPDATES}, {READS, then}, {0, UPDATES}};
}

/* Asks the library what each role of a matrix would take, without allocating it. */
static bool measure_roles(bench_job *job, talweg_optimizer *opt)
{
    const size_t shape[] = {1024, 1024}, count = shape[0] * shape[1];
    talweg_tensor *tensor;
    TRY_TALWEG(talweg_add_tensor(&tensor, opt, "matrix", COUNT(shape), shape, NULL));

    const role_accesses accesses = accesses_of(job);
    bench_traffic *traffic = &job->traffic;
    const char *role;
    for (size_t i = 0; (role = talweg_role_at(tensor, i)); i++) {
        uint64_t bytes;
        TRY_TALWEG(talweg_memory(&bytes, opt, role));
        job->memory += (double)bytes / (double)count * (double)job->model.elements;
        /* A schedule-free average follows from the other roles. */
        if (bytes < count || (job->driver == TALWEG_SCHEDULE_FREE && is_named(role, "average")))
            continue;
        const access_kind *passes = is_named(role, "param")  ? accesses.param
                                    : is_named(role, "grad") ? accesses.grad
                                                             : accesses.state;
        const size_t array = traffic->array_count++;
        traffic->element_bytes[array] = (double)bytes / (double)count;
        for (size_t pass = 0; pass < MAX_PASSES; pass++)
            traffic->passes[pass][array] = passes[pass];
        /* Under look-ahead the parameters, which come first, are only written. */
        if (is_named(role, "iterate"))
            traffic->passes[0][0] = WRITES;
    }
    return true;
}

static bool find_traffic(bench_job *job, talweg_device *device)
{
    talweg_optimizer *opt;
    TRY_TALWEG(talweg_optimizer_create(&opt, device, job->spec));
    const bool ok = measure_roles(job, opt);
    talweg_optimizer_destroy(opt);
    return ok;
}

static double gradient_norm(size_t elements)
{
    double sum = 0;
    for (size_t i = 0; i < PERIOD; i++) {
        const size_t repeats = elements / PERIOD + (i < elements % PERIOD);
        sum += pow(random_numbers()->gradients[i], 2) * (double)repeats;
    }
    return sqrt(sum);
}

static void run_reference(bench_job *job)
{
    const bench_treatment treatment = job->workload.treatment;
    const bench_storage *storage = job->workload.storage;
    job->gradient_norm = gradient_norm(job->model.elements);
    const double factor = treatment == PLAIN ? 1 : fmin(1, 1 / job->gradient_norm);
    for (size_t i = 0; i < PERIOD; i++) {
        const double start = random_numbers()->weights[i];
        element e = {start, factor * random_numbers()->gradients[i]};
        for (int t = 1; t <= CHECKED_STEPS; t++) {
            e.t = t;
            job->rule->reference(&e);
            if (treatment == FULL_RECIPE)
                e.g = 0;
        }
        const double size = fmax(fabs(start), fabs(e.w));
        job->expected[i] = (float)e.w;
        job->tolerance[i] = (float)(CHECKED_STEPS * storage->param_error * size +
                                    storage->step_error * fabs(e.w - start));
    }
}

bool job_create(bench_job **out, const bench_session *session, bench_workload workload)
{
    bench_job *job = *out = calloc(1, sizeof *job);
    if (!job)
        return FAIL("out of memory");
    if (!workload.storage)
        workload.storage = &fp32;
    if (workload.model.elements == 0)
        workload.model.elements = session->elements;
    job->workload = workload;
    job->rule = find_known_rule(workload.rule);
    if (!job->rule)
        return FAIL("%s cannot be checked; add it to bench/step/rules.c", workload.rule);
    job->driver = find_rule(workload.rule)->driver;
    if (job->driver == TALWEG_ORTHOGONAL)
        TRY_TALWEG(talweg_tune_clblast(session->device));
    snprintf(job->spec, sizeof job->spec, "%s %s %s", workload.rule,
             treatment_options[workload.treatment], workload.storage->options);
    TRY(model_create(&job->model, workload.model));
    TRY(find_traffic(job, session->device));
    if (!job->rule->whole)
        run_reference(job);
    return true;
}

void job_destroy(bench_job *job)
{
    if (job)
        model_destroy(&job->model);
    free(job);
}

double job_traffic(const bench_job *job)
{
    return bytes_per_element(&job->traffic) * (double)job->model.elements;
}

static bool reject(const char *contender, size_t tensor, size_t index, float found, float right)
{
    return FAIL("%s is wrong: element %zu of tensor %zu is %.9g, and should be %.9g", contender,
                index, tensor, found, right);
}

static bool check_whole(const bench_job *job, const char *contender, size_t index,
                        const float *values, size_t count)
{
    const whole_rule *rule = job->rule->whole;
    const model_tensor *tensor = &job->model.tensors[index];
    if (rule->most_elements && tensor->count > rule->most_elements)
        return true;
    float *expected = malloc(tensor->count * sizeof *expected);
    TRY(expected || FAIL("out of memory"));
    double distance;
    bool ok = follow_whole_rule(expected, &distance, rule, tensor, CHECKED_STEPS);
    /* PyTorch sums long norms in fp32, and runs Muon's iterations in bf16. */
    const double error = is_named(contender, "talweg") ? 1e-3 : 0.3;
    for (size_t i = 0; ok && i < count; i++)
        ok = fabsf(values[i] - expected[i]) <= error * distance ||
             reject(contender, index, i, values[i], expected[i]);
    free(expected);
    return ok;
}

bool check_parameters(const bench_job *job, const char *contender, size_t tensor,
                      const float *values, size_t count)
{
    if (job->rule->whole)
        return check_whole(job, contender, tensor, values, count);
    size_t place = job->model.tensors[tensor].first % PERIOD;
    for (size_t i = 0; i < count; i++) {
        if (!(fabsf(values[i] - job->expected[place]) <= job->tolerance[place]))
            return reject(contender, tensor, i, values[i], job->expected[place]);
        if (++place == PERIOD)
            place = 0;
    }
    return true;
}
