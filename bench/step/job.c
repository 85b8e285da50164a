#include "step/job.h"

#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
#else
#define mallopt(option, value) /* it only saves memory */
#endif

#include "reference/reference.h"

/* clang-format off */
const bench_storage storages[STORAGES] = {
    {"fp32", "", 0x1p-23, 1e-4, "float32"},
    {"bf16", "param_dtype=bf16 grad_dtype=bf16 state_dtype=bf16 master=none", 0x1p-7, 0.03, "bfloat16"},
    {"bf16-split", "param_dtype=bf16 grad_dtype=bf16", 0x1p-8, 1e-4},
    {"f16", "param_dtype=f16 grad_dtype=f16", 0x1p-11, 1e-4},
    {"bf16-state", "state_dtype=bf16", 0x1p-23, 0.03},
    {"q8", "state_dtype=q8", 0x1p-23, 0.25},
    {"bf16-q8", "param_dtype=bf16 grad_dtype=bf16 state_dtype=q8 master=none", 0x1p-7, 0.25},
    {"q4", "state_dtype=q4", 0x1p-23, 0.5, .is_coarse = true},
    {"bf16-q4", "param_dtype=bf16 grad_dtype=bf16 state_dtype=q4 master=none", 0x1p-7, 0.5, .is_coarse = true},
};
/* clang-format on */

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
    if (multiplies_matrices(job->rule))
        return (role_accesses){{0}};
    if (job->rule->driver == TALWEG_FACTORED)
        return (role_accesses){{0, READS, UPDATES}, {READS, READS, READS}};
    if (is_named(job->rule->name, "lamb"))
        return (role_accesses){{READS, UPDATES}, {READS}, {UPDATES, READS}};
    if (is_named(job->rule->name, "lars"))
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
        if (bytes < count ||
            (job->rule->driver == TALWEG_SCHEDULE_FREE && is_named(role, "average")))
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

static double gradient_norm(size_t elements)
{
    double sum = 0;
    for (size_t i = 0; i < PERIOD; i++) {
        const size_t repeats = elements / PERIOD + (i < elements % PERIOD);
        sum += pow(random_numbers()->gradients[i], 2) * (double)repeats;
    }
    return sqrt(sum);
}

static bool is_elementwise(const bench_job *job)
{
    /* Pooled sums grow alike with the repeats, and only their ratio counts. */
    const talweg_driver driver = job->rule->driver;
    return driver == TALWEG_ELEMENTWISE || driver == TALWEG_SCHEDULE_FREE ||
           driver == TALWEG_POOLED;
}

/* Gives a tensor's parameters after CHECKED_STEPS. */
static bool run_reference(float *out, const bench_job *job, const model_tensor *tensor)
{
    const bench_treatment treatment = job->workload.treatment;
    const size_t columns = tensor->shape[tensor->rank - 1];
    plain_tensor plain;
    /* With pages of their own, the arrays that this rule never touches take no memory. */
    mallopt(M_MMAP_MAX, 1);
    const bool created = plain_create(&plain, job->rule, tensor->count / columns, columns);
    mallopt(M_MMAP_MAX, 0);
    TRY(created || FAIL("tests/reference lacks %s, or memory for it", job->rule->name));
    plain.is_vector = tensor->rank == 1;
    for (size_t i = 0; i < tensor->count; i++)
        plain.param[i] = random_numbers()->weights[(tensor->first + i) % PERIOD];
    plain_restart(&plain);

    repeat_numbers(out, random_numbers()->gradients, tensor);
    const double clip = treatment == PLAIN ? 1 : fmin(1, 1 / job->gradient_norm);
    for (int step = 0; step < CHECKED_STEPS; step++) {
        for (size_t i = 0; i < tensor->count; i++)
            plain.grad[i] = step > 0 && treatment == FULL_RECIPE ? 0 : clip * out[i];
        plain_step(&plain);
    }
    for (size_t i = 0; i < tensor->count; i++)
        out[i] = (float)plain.param[i];
    plain_destroy(&plain);
    return true;
}

bool job_create(bench_job **out, const bench_session *session, bench_workload workload)
{
    bench_job *job = *out = allocate(1, sizeof *job);
    if (!workload.storage)
        workload.storage = storages;
    if (workload.model.elements == 0)
        workload.model.elements = session->elements;
    job->workload = workload;
    for (size_t i = 0; !job->rule || !is_named(job->rule->name, workload.rule); i++)
        job->rule = talweg_rule_at(NULL, i);
    snprintf(job->spec, sizeof job->spec, "%s %s %s", workload.rule,
             treatment_options[workload.treatment], workload.storage->options);
    job->model = model_create(workload.model);
    job->values = allocate(job->model.largest, sizeof(float));
    job->gradient_norm = gradient_norm(job->model.elements);

    talweg_optimizer *opt;
    TRY_TALWEG(talweg_optimizer_create(&opt, session->device, job->spec));
    const bool measured = measure_roles(job, opt);
    talweg_optimizer_destroy(opt);
    job->bytes_moved = bytes_per_element(&job->traffic) * (double)job->model.elements;
    const model_tensor period = {1, {PERIOD}, 0, PERIOD};
    return measured && (!is_elementwise(job) || run_reference(job->expected, job, &period));
}

void job_destroy(bench_job *job)
{
    free(job->model.tensors);
    free(job->values);
    free(job);
}

/* Each element may be off by its roundings, a share of its own move, and `slack`. */
static bool compare(const bench_job *job, const char *contender, size_t tensor, size_t count,
                    const float *expected, double share, double slack)
{
    const float *weights = random_numbers()->weights;
    const bench_storage *storage = job->workload.storage;
    const double roundings = CHECKED_STEPS * storage->param_error;
    double errors = 0, moves = 0;
    size_t place = job->model.tensors[tensor].first % PERIOD;
    for (size_t i = 0; i < count; i++, place = place + 1 < PERIOD ? place + 1 : 0) {
        const float start = weights[place], right = expected[is_elementwise(job) ? place : i];
        const float size = fabsf(start) > fabsf(right) ? fabsf(start) : fabsf(right);
        const double error = fabsf(job->values[i] - right) - roundings * size;
        errors += error <= 0 ? 0 : error * error;
        moves += (right - start) * (right - start);
        if (!storage->is_coarse && !(error <= share * fabsf(right - start) + slack))
            return FAIL("%s is wrong: element %zu of tensor %zu is %.9g, and should be %.9g",
                        contender, i, tensor, job->values[i], right);
    }
    if (storage->is_coarse && !(sqrt(errors) <= storage->step_error * sqrt(moves)))
        return FAIL("%s is wrong: tensor %zu is %.3g from where a move of %.3g should end",
                    contender, tensor, sqrt(errors), sqrt(moves));
    return true;
}

bool check_parameters(const bench_job *job, const char *contender, size_t tensor, size_t count)
{
    const double step_error = job->workload.storage->step_error;
    if (is_elementwise(job))
        return compare(job, contender, tensor, count, job->expected, step_error, 0);
    const model_tensor *shape = &job->model.tensors[tensor];
    if (multiplies_matrices(job->rule) && shape->count > (size_t)768 * 768)
        return true; /* The reference would take minutes. */

    float *expected = allocate(shape->count, sizeof *expected);
    const bool followed = run_reference(expected, job, shape);
    double squares = 0;
    for (size_t i = 0; i < shape->count; i++)
        squares += pow(expected[i] - random_numbers()->weights[(shape->first + i) % PERIOD], 2);
    /* Errors are shared over the tensor, so they are measured against its typical move. PyTorch
     * sums long norms in fp32, and runs Muon's iterations in bf16. */
    const double error = is_named(contender, "talweg") ? fmax(step_error, 1e-3) : 0.3;
    const bool ok = followed && compare(job, contender, tensor, count, expected, 0,
                                        error * sqrt(squares / (double)shape->count));
    free(expected);
    return ok;
}
