/* Where PoCL's threads may run once a device is open. Each test is a new process. */
#define _GNU_SOURCE /* sched_getaffinity */
#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <talweg/host.h>

#include "support/fixture.h"

enum {
    BRISK_STEPS = 10000
};

static cpu_set_t allowed;

static void ask_for_threads(int count)
{
    char text[16];
    snprintf(text, sizeof text, "%d", count);
    setenv("POCL_MAX_PTHREAD_COUNT", text, true);
}

static void set_up(void)
{
    const char *const inherited[] = {"POCL_AFFINITY", "SLURM_NTASKS", "WORLD_SIZE"};
    for (size_t i = 0; i < COUNT(inherited); i++)
        unsetenv(inherited[i]);
    setenv("TALWEG_DEVICE", "Portable Computing Language", true);
    ck_assert_int_eq(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    ask_for_threads(CPU_COUNT(&allowed));
}

/* Each thread must have either every allowed core, or one that no other pinned thread has. */
static int pinned_threads(void)
{
    cpu_set_t mask, unclaimed = allowed;
    DIR *threads = opendir("/proc/self/task");
    ck_assert_ptr_nonnull(threads);
    for (const struct dirent *entry; (entry = readdir(threads));) {
        const pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        if (sched_getaffinity(thread, sizeof mask, &mask) != 0 || CPU_EQUAL(&mask, &allowed))
            continue;
        ck_assert_msg(thread != 0 && thread != getpid(), "the caller's thread is pinned");
        ck_assert_int_eq(CPU_COUNT(&mask), 1);
        CPU_AND(&mask, &mask, &unclaimed);
        ck_assert_int_eq(CPU_COUNT(&mask), 1);
        CPU_XOR(&unclaimed, &unclaimed, &mask);
    }
    closedir(threads);
    return CPU_COUNT(&allowed) - CPU_COUNT(&unclaimed);
}

START_TEST(each_thread_gets_a_core_and_the_environment_stays_as_it_was)
{
    setenv("WORLD_SIZE", "1", true);
    if (_i == 1) { /* something else has started PoCL */
        size_t count;
        OK(talweg_device_count(&count));
    }
    for (int opening = 0; opening < 2; opening++) {
        talweg_device *device;
        OK(talweg_device_open(&device, NULL));
        ck_assert_int_eq(pinned_threads(), CPU_COUNT(&allowed) > 1 ? CPU_COUNT(&allowed) : 0);
        talweg_device_close(device);
    }
    ck_assert_ptr_null(getenv("POCL_AFFINITY"));
}
END_TEST

/* The cores of the threads that do not preempt. */
static cpu_set_t cores_of_batch_threads(void)
{
    cpu_set_t mask, cores;
    CPU_ZERO(&cores);
    DIR *threads = opendir("/proc/self/task");
    ck_assert_ptr_nonnull(threads);
    for (const struct dirent *entry; (entry = readdir(threads));) {
        const pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        if (sched_getscheduler(thread) == SCHED_BATCH &&
            sched_getaffinity(thread, sizeof mask, &mask) == 0)
            CPU_OR(&cores, &cores, &mask);
    }
    closedir(threads);
    return cores;
}

START_TEST(only_the_thread_on_the_callers_core_gives_way)
{
    setenv("TALWEG_PROFILE", "cpu", true);
    ck_assert_int_eq(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}), 0);
    const single model = new_single("sgd", NULL, 1);
    for (int core = 0; core < CPU_SETSIZE && pinned_threads() > 0; core++) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(core, &one);
        if (!CPU_ISSET(core, &allowed) || sched_setaffinity(0, sizeof one, &one) != 0)
            continue;
        OK(talweg_step(model.opt));
        ck_assert_int_eq(sched_setaffinity(0, sizeof allowed, &allowed), 0);
        const cpu_set_t found = cores_of_batch_threads();
        ck_assert(CPU_EQUAL(&found, &one));
    }
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

/* Each step must have ended when the call returns, whether the wait spins, sleeps or gives up. */
static void *step_briskly(void *device)
{
    talweg_optimizer *opt;
    OK(talweg_optimizer_create(&opt, device, "sgd lr=1"));
    talweg_tensor *w = add_vector(opt, "w", 1, NULL);
    OK(talweg_bind(w, "param", NULL, 0));
    OK(talweg_bind(w, "grad", NULL, 0));
    OK(talweg_allocate(opt));
    float param = 0, grad = -1;
    int steps = 0;
    while (steps < BRISK_STEPS && param == (float)steps &&
           talweg_step_host(opt, &(talweg_host_tensor){w, &param, &grad}, 1) == TALWEG_OK)
        if (++steps % 500 == 0)
            usleep(steps / 20);
    ck_assert_int_eq(steps, BRISK_STEPS);
    ck_assert_float_eq(param, BRISK_STEPS);
    OK(talweg_optimizer_destroy(opt));
    return NULL;
}

START_TEST(waits_in_quick_succession_miss_no_step)
{
    setenv("TALWEG_PROFILE", "cpu", true);
    talweg_device *device;
    OK(talweg_device_open(&device, NULL));
    step_briskly(device);
    pthread_t other;
    ck_assert_int_eq(pthread_create(&other, NULL, step_briskly, device), 0);
    if (_i == 1) /* which ends the spinning, in the middle of the other thread's steps */
        ck_assert_int_eq(clFinish(talweg_device_queue(device)), CL_SUCCESS);
    step_briskly(device);
    ck_assert_int_eq(pthread_join(other, NULL), 0);
    talweg_device_close(device);
}
END_TEST

START_TEST(more_or_fewer_threads_than_cores_stay_unpinned)
{
    ask_for_threads(_i ? CPU_COUNT(&allowed) + 1 : 1);
    test_device();
    ck_assert_int_eq(pinned_threads(), 0);
}
END_TEST

/* POCL_AFFINITY=1 would take the first core all the same, or abort if a cpuset forbids that. */
START_TEST(no_thread_leaves_the_cores_that_the_process_was_given)
{
    if (CPU_COUNT(&allowed) > 1) {
        int first = 0;
        while (!CPU_ISSET(first, &allowed))
            first++;
        CPU_CLR(first, &allowed);
    }
    ck_assert_int_eq(sched_setaffinity(0, sizeof allowed, &allowed), 0);
    const int cores = CPU_COUNT(&allowed);
    ask_for_threads(cores + _i);
    test_device();
    ck_assert_int_eq(pinned_threads(), _i == 0 && cores > 1 ? cores : 0);
}
END_TEST

static const char *const reasons[][2] = {{"POCL_AFFINITY", "0"},
                                         {"OMPI_COMM_WORLD_SIZE", "2"},
                                         {"PMI_SIZE", "2"},
                                         {"SLURM_NTASKS", "16"},
                                         {"WORLD_SIZE", "2"}};

START_TEST(ranks_of_a_job_and_users_who_decline_stay_unpinned)
{
    setenv(reasons[_i][0], reasons[_i][1], true);
    test_device();
    ck_assert_int_eq(pinned_threads(), 0);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_case(suite, "pinning", "pocl");
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_loop_test(tests, each_thread_gets_a_core_and_the_environment_stays_as_it_was, 0, 2);
    tcase_add_test(tests, only_the_thread_on_the_callers_core_gives_way);
    tcase_add_loop_test(tests, waits_in_quick_succession_miss_no_step, 0, 2);
    tcase_add_loop_test(tests, more_or_fewer_threads_than_cores_stay_unpinned, 0, 2);
    tcase_add_loop_test(tests, no_thread_leaves_the_cores_that_the_process_was_given, 0, 2);
    tcase_add_loop_test(tests, ranks_of_a_job_and_users_who_decline_stay_unpinned, 0,
                        COUNT(reasons));
}
