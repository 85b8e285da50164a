/* Talweg as a guest in a process: threads, the order of closing, and silence. */
#include <math.h>
#include <stdio.h>
#include <threads.h>
#include <unistd.h>

#include "parts.h"

enum {
    THREADS = 4,
    STEPS = 100
};

typedef struct {
    talweg_device *device;
    float gradient, result;
    char own_error[64];
} job;

/* Step t has the rate t, so the parameter ends at the gradient times -(1 + ... + STEPS). */
static talweg_status descend(job *work, talweg_optimizer *opt)
{
    talweg_tensor *w;
    talweg_status status = talweg_add_tensor(&w, opt, "w", 0, NULL, NULL);
    status = status ? status : talweg_allocate(opt);
    status = status ? status : talweg_write(w, "grad", &work->gradient, 1);
    for (int t = 1; t <= STEPS; t++) {
        status = status ? status : talweg_set(opt, NULL, "lr", t);
        status = status ? status : talweg_step(opt);
    }
    return status ? status : talweg_read(w, "param", &work->result, 1);
}

static int run_job(void *argument)
{
    job *work = argument;
    talweg_optimizer *opt;
    talweg_status status = talweg_optimizer_create(&opt, work->device, "sgd");
    talweg_set(opt, NULL, "lr", -work->gradient);
    status = status ? status : descend(work, opt);
    snprintf(work->own_error, sizeof work->own_error, "%s", talweg_last_error());
    talweg_optimizer_destroy(opt);
    return (int)status;
}

START_TEST(threads_share_a_device_but_not_their_errors)
{
    thrd_t threads[THREADS];
    job jobs[THREADS];
    for (int i = 0; i < THREADS; i++) {
        jobs[i] = (job){test_device(), (float)i + 1};
        ck_assert_int_eq(thrd_create(&threads[i], run_job, &jobs[i]), thrd_success);
    }
    for (int i = 0; i < THREADS; i++) {
        int status;
        thrd_join(threads[i], &status);
        ck_assert_msg(status == TALWEG_OK, "%s", jobs[i].own_error);
        ck_assert_float_eq(jobs[i].result, -5050 * jobs[i].gradient);
        char refusal[32];
        snprintf(refusal, sizeof refusal, "cannot be \"-%d\"", i + 1);
        ck_assert_ptr_nonnull(strstr(jobs[i].own_error, refusal));
    }
    ck_assert_str_eq(talweg_last_error(), "");
}
END_TEST

START_TEST(an_optimizer_outlives_the_handle_of_its_device)
{
    talweg_device *device;
    talweg_optimizer *idle;
    single model;
    OK(talweg_device_open(&device, NULL));
    OK(talweg_optimizer_create(&idle, device, "sgd"));
    OK(talweg_optimizer_create(&model.opt, device, "sgd lr=1"));
    talweg_device_close(device);
    talweg_optimizer_destroy(idle);

    model.w = add_vector(model.opt, "w", 1, NULL);
    OK(talweg_allocate(model.opt));
    step_with(model, FLOATS(2));
    ASSERT_ROLE_IS(model.w, "param", -2, 0);
    /* Work in flight must not outlive the memory that it uses. */
    OK(talweg_set(model.opt, NULL, "lr", 2));
    OK(talweg_step(model.opt));
    OK(talweg_stats_request(model.opt));
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(the_library_prints_nothing)
{
    FILE *capture = tmpfile();
    ck_assert_ptr_nonnull(capture);
    const int out = dup(STDOUT_FILENO), err = dup(STDERR_FILENO);
    fflush(NULL);
    dup2(fileno(capture), STDOUT_FILENO);
    dup2(fileno(capture), STDERR_FILENO);

    talweg_device *device;
    REFUSED(talweg_device_open(&device, "no such card"), TALWEG_NO_DEVICE, "");
    single model = new_single("adam", NULL, 1);
    REFUSED(talweg_configure(model.opt, NULL, "lr=fast"), TALWEG_INVALID, "");
    step_with(model, FLOATS(NAN));
    REFUSED(talweg_wait(model.opt), TALWEG_NONFINITE, "");
    talweg_optimizer_destroy(model.opt);

    fflush(NULL);
    dup2(out, STDOUT_FILENO);
    dup2(err, STDERR_FILENO);
    ck_assert_int_eq(lseek(fileno(capture), 0, SEEK_END), 0);
    fclose(capture);
}
END_TEST

void add_lifetime_tests(Suite *suite)
{
    TCase *lifetime = add_case(suite, "lifetime", "");
    tcase_add_test(lifetime, threads_share_a_device_but_not_their_errors);
    tcase_add_test(lifetime, an_optimizer_outlives_the_handle_of_its_device);
    tcase_add_test(lifetime, the_library_prints_nothing);
}
