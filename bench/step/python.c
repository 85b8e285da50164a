#include "step/python.h"

#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench_kernels.h"
#include "harness/table.h"
#include "step/model.h"

extern char **environ;

static struct {
    bool tried;
    pid_t process;
    FILE *channel; /* a line of JSON each way */
    char version[32];
} python;

/* Returns an errno. */
static int spawn(const char *interpreter)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return errno;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    char *const arguments[] = {(char *)interpreter, "-c", (char *)source_step_pytorch, NULL};
    int error = posix_spawnp(&python.process, interpreter, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (!error && !(python.channel = fdopen(ends[0], "r")))
        error = errno;
    if (error)
        close(ends[0]);
    return error;
}

static bool send_text(const char *text)
{
    const size_t size = strlen(text);
    return send(fileno(python.channel), text, size, MSG_NOSIGNAL) == (ssize_t)size;
}

/* NULL if Python has gone. */
static json_t *exchange(json_t *request)
{
    char *text = json_dumps(request, JSON_COMPACT);
    json_decref(request);
    const bool sent = text && python.channel && send_text(text) && send_text("\n");
    free(text);
    return sent ? json_loadf(python.channel, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
}

bool ask_python(json_t **reply, json_t *request)
{
    *reply = exchange(request);
    return *reply || FAIL("PyTorch's process has ended; leave it out with --with");
}

static json_t *list_of(const float *period)
{
    json_t *list = json_array();
    for (size_t i = 0; i < PERIOD; i++)
        json_array_append_new(list, json_real(period[i]));
    return list;
}

bool start_python(const bench_session *session)
{
    if (python.tried)
        return python.channel;
    python.tried = true;
    const char *given = getenv("TALWEG_PYTHON");
    const char *interpreter = given && *given ? given : "python3";
    const int error = spawn(interpreter);
    json_t *reply = exchange(json_pack("{ss s{ss? so so}}", "call", "start", "with", "gpu",
                                       session->on_gpu ? talweg_device_name(session->device) : NULL,
                                       "weights", list_of(random_numbers()->weights), "gradients",
                                       list_of(random_numbers()->gradients)));
    if (text_of(reply, "version")) {
        snprintf(python.version, sizeof python.version, "%s", text_of(reply, "version"));
    } else {
        const char *cause = error ? strerror(error) : text_of(reply, "error");
        remark("PyTorch is left out (%s: %s); TALWEG_PYTHON names another interpreter", interpreter,
               cause ? cause : "it gave no answer");
        stop_python();
    }
    json_decref(reply);
    return python.channel;
}

void stop_python(void)
{
    if (!python.channel)
        return;
    fclose(python.channel);
    python.channel = NULL;
    waitpid(python.process, NULL, 0);
}

const char *torch_version(void)
{
    return *python.version ? python.version : NULL;
}
