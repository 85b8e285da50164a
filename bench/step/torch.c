/* The contenders "torch" and "compiled". */
#include "harness/table.h"
#include "step/contenders.h"
#include "step/python.h"

enum {
    SAMPLE = 4096 /* elements that come back from each checked tensor */
};

/* The state is the contender's name, which is how the Python side knows it. */
static bool run(double *seconds, void *name, size_t steps)
{
    json_t *reply;
    TRY(ask_python(&reply, json_pack("{ss s{ss sI}}", "call", "run", "with", "name", name, "steps",
                                     (json_int_t)steps)));
    *seconds = number_of(reply, "seconds");
    const bool ok = !text_of(reply, "error") || FAIL("PyTorch: %s", text_of(reply, "error"));
    json_decref(reply);
    return ok;
}

static void close_torch(void *name)
{
    json_t *reply;
    if (ask_python(&reply, json_pack("{ss s{ss}}", "call", "close", "with", "name", name)))
        json_decref(reply);
}

static json_t *list_shapes(const bench_model *model)
{
    json_t *shapes = json_array();
    for (const model_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        json_t *shape = json_array();
        for (size_t i = 0; i < t->rank; i++)
            json_array_append_new(shape, json_integer((json_int_t)t->shape[i]));
        json_array_append_new(shapes, shape);
    }
    return shapes;
}

static json_t *describe(const bench_job *job, const char *name)
{
    const char *options = job->rule->torch_options;
    /* clang-format off */
    return json_pack("{ss s{ss ss so so ss sb sb si si}}", "call", "open", "with",
        "name", name,
        "rule", job->rule->torch_class,
        "options", json_loads(options ? options : "{}", 0, NULL),
        "shapes", list_shapes(&job->model),
        "dtype", job->workload.storage->torch_dtype,
        "clip", job->workload.treatment != PLAIN,
        "recipe", job->workload.treatment == FULL_RECIPE,
        "checked_steps", CHECKED_STEPS,
        "sample", SAMPLE);
    /* clang-format on */
}

static bool check_sample(const bench_job *job, const char *name, size_t tensor,
                         const json_t *sample)
{
    const size_t count = job->model.tensors[tensor].count;
    float values[SAMPLE];
    for (size_t i = 0; i < SAMPLE; i++)
        values[i] = (float)json_number_value(json_array_get(sample, i));
    return check_parameters(job, name, tensor, values, count < SAMPLE ? count : SAMPLE);
}

static bool open_named(bench_race *race, const bench_session *session, const bench_job *job,
                       const char *name)
{
    /* Unfused forms hold temporaries about as large as the state. */
    if (!job->rule->torch_class || !job->workload.storage->torch_dtype ||
        !admits(session, race, name, 1.5 * job->memory) || !start_python(session))
        return true;
    json_t *reply;
    TRY(ask_python(&reply, describe(job, name)));
    bool ok = true;
    if (text_of(reply, "error")) {
        remark("%s: %s is left out (%s)", race->name, name, text_of(reply, "error"));
    } else {
        bench_contender *self =
            enter(race, (bench_contender){name, "", (void *)name, run, close_torch,
                                          job_traffic(job), number_of(reply, "bytes")});
        snprintf(self->form, sizeof self->form, "%s", text_of(reply, "form"));
        ok = check_sample(job, name, 0, json_object_get(reply, "first")) &&
             check_sample(job, name, job->model.count - 1, json_object_get(reply, "last"));
    }
    json_decref(reply);
    return ok;
}

bool open_torch(bench_race *race, const bench_session *session, const bench_job *job)
{
    return open_named(race, session, job, "torch");
}

bool open_compiled_torch(bench_race *race, const bench_session *session, const bench_job *job)
{
    /* Compiling takes from seconds to minutes, so it has few workloads unless it is asked for. */
    const bool wanted = session->with || (job->workload.compiled && !session->quick);
    return !wanted || open_named(race, session, job, "compiled");
}
