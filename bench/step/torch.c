/* The contenders whose steps pytorch.py takes in a process of its own. */
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench_kernels.h"
#include "step/contenders.h"

extern char **environ;

static struct {
    bool tried;
    pid_t process;
    FILE *channel; /* a line of JSON each way */
    json_t *reply; /* the latest */
    char version[32];
} python;

/* Takes over `arguments`, and waits for python.reply. Returns an error's text, or NULL. */
static const char *call_python(const char *method, json_t *arguments)
{
    json_t *request = json_pack("[so]", method, arguments);
    char *text = json_dumps(request, JSON_COMPACT);
    const int socket = fileno(python.channel);
    const bool sent = text && send(socket, text, strlen(text), MSG_NOSIGNAL) > 0 &&
                      send(socket, "\n", 1, MSG_NOSIGNAL) > 0;
    free(text);
    json_decref(request);
    json_decref(python.reply);
    python.reply = sent ? json_loadf(python.channel, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    return python.reply ? TEXT_OF(python.reply, "error") : "Python gave no answer";
}

static json_t *list_of(const float *period)
{
    json_t *list = json_array();
    for (size_t i = 0; i < PERIOD; i++)
        json_array_append_new(list, json_real(period[i]));
    return list;
}

/* False, after one remark, if PyTorch cannot run on this device. */
static bool start_python(const bench_session *session)
{
    int ends[2];
    if (python.tried || socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
        return python.channel;
    python.tried = true;
    for (size_t i = 0; i < COUNT(ends); i++)
        fcntl(ends[i], F_SETFD, FD_CLOEXEC);
    char *given = getenv("TALWEG_PYTHON"), *interpreter = given && *given ? given : "python3";
    char *const arguments[] = {interpreter, "-c", (char *)source_step_pytorch, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    const int code = posix_spawnp(&python.process, interpreter, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    python.channel = fdopen(ends[0], "r");

    const char *gpu = session->on_gpu ? talweg_device_name(session->device) : NULL;
    const char *error = call_python(
        "start", json_pack("{ss? so so}", "gpu", gpu, "weights", list_of(random_numbers()->weights),
                           "gradients", list_of(random_numbers()->gradients)));
    if (error) {
        REMARK("PyTorch is left out (%s: %s); TALWEG_PYTHON names another interpreter", interpreter,
               code ? strerror(code) : error);
        stop_python();
        return false;
    }
    snprintf(python.version, sizeof python.version, "%s", TEXT_OF(python.reply, "version"));
    return true;
}

void stop_python(void)
{
    if (!python.channel)
        return;
    fclose(python.channel);
    python.channel = NULL;
    json_decref(python.reply);
    if (python.process > 0)
        waitpid(python.process, NULL, 0);
}

const char *torch_version(void)
{
    return *python.version ? python.version : NULL;
}

/* The state is the contender's name, which is how the Python side knows it. */
static bool run(double *seconds, void *name, size_t steps)
{
    const char *error = call_python("run", json_pack("{ss si}", "name", name, "steps", (int)steps));
    *seconds = NUMBER_OF(python.reply, "seconds");
    return !error || FAIL("PyTorch: %s", error);
}

static void close_torch(void *name)
{
    call_python("close", json_pack("{ss}", "name", name));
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

/* The reply holds the start of the first tensor, and that of the last. */
static bool check_sample(const bench_job *job, const char *name, size_t tensor, const char *key)
{
    const json_t *sample = json_object_get(python.reply, key);
    for (size_t i = 0; i < json_array_size(sample); i++)
        job->values[i] = (float)json_number_value(json_array_get(sample, i));
    return check_parameters(job, name, tensor, json_array_size(sample));
}

bool open_torch(bench_race *race, const bench_job *job, const char *name)
{
    const bench_workload *workload = &job->workload;
    /* Unfused forms hold temporaries about as large as the state. */
    if (!workload->storage->torch_dtype || !admits(race, name, 1.5 * job->memory) ||
        !start_python(race->session))
        return true;
    /* clang-format off */
    const char *error = call_python("open", json_pack("{ss ss so ss sb sb si ss ss}",
        "name", name, "rule", workload->rule, "shapes", list_shapes(&job->model),
        "dtype", workload->storage->torch_dtype, "clip", workload->treatment != PLAIN,
        "recipe", workload->treatment == FULL_RECIPE, "checked_steps", CHECKED_STEPS,
        "loop", workload->loop ? workload->loop : "plain",
        "opencl", talweg_device_name(race->session->device)));
    /* clang-format on */
    TRY(python.reply || FAIL("PyTorch's process has ended; leave it out with --with"));
    if (error)
        REMARK("%s: %s is left out (%s)", race->name, name, error);
    if (!TEXT_OF(python.reply, "form"))
        return true;
    bench_contender *self =
        enter(race, (bench_contender){name, "", (void *)name, run, close_torch, job->bytes_moved,
                                      NUMBER_OF(python.reply, "bytes")});
    if (workload->loop) { /* which may make gradients between the steps, or touch only some rows */
        self->traffic = 0;
        self->most_steps = 32;
    }
    snprintf(self->form, sizeof self->form, "%s", TEXT_OF(python.reply, "form"));
    return check_sample(job, name, 0, "first") &&
           check_sample(job, name, job->model.count - 1, "last");
}
