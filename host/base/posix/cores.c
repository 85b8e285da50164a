#define _GNU_SOURCE /* sched_setaffinity */
#include "base/os.h"

#ifdef __linux__
#include <sched.h>
#include <stdatomic.h>
#include <time.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* The threads that are pinned, by their cores. One that ends takes itself off. */
static pthread_mutex_t pinned_lock = PTHREAD_MUTEX_INITIALIZER;
static struct pinned {
    pthread_t thread;
    bool is_alive;
} pinned[CPU_SETSIZE];

static void forget_pinned(void *entry)
{
    pthread_mutex_lock(&pinned_lock);
    ((struct pinned *)entry)->is_alive = false;
    pthread_mutex_unlock(&pinned_lock);
}

/* A thread to which the user has given another policy keeps that. */
static void remember_pinned(int core)
{
    static pthread_key_t key;
    static bool has_key;
    if (core < 0 || sched_getscheduler(0) != SCHED_OTHER)
        return;
    pthread_mutex_lock(&pinned_lock);
    has_key = has_key || pthread_key_create(&key, forget_pinned) == 0;
    if (has_key && pthread_setspecific(key, &pinned[core]) == 0)
        pinned[core] = (struct pinned){pthread_self(), true};
    pthread_mutex_unlock(&pinned_lock);
}

static void set_policy(int core, int policy)
{
    if (core >= 0 && core < CPU_SETSIZE && pinned[core].is_alive)
        pthread_setschedparam(pinned[core].thread, policy, &(struct sched_param){0});
}

void tw_keep_core(void)
{
    static atomic_int kept = -1;
    const int core = sched_getcpu();
    if (core == kept)
        return;
    pthread_mutex_lock(&pinned_lock);
    set_policy(kept, SCHED_OTHER);
    set_policy(core, SCHED_BATCH);
    kept = core;
    pthread_mutex_unlock(&pinned_lock);
}

void tw_pause(void)
{
#ifdef __x86_64__
    _mm_pause();
#endif
}

void tw_yield(void)
{
    sched_yield();
}

int tw_current_core(void)
{
    return sched_getcpu();
}

uint64_t tw_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

size_t tw_pinnable_cores(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0;
}

/* Returns this thread's place in the order of arrival, or -1 if the others did not come in time. */
static long meet(size_t threads)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
    static size_t arrived;
    static bool given_up;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;

    pthread_mutex_lock(&lock);
    const long place = (long)arrived++;
    while (arrived < threads && !given_up)
        if (pthread_cond_timedwait(&changed, &lock, &deadline) != 0 && arrived < threads)
            given_up = true;
    const bool met = !given_up;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return met ? place : -1;
}

void tw_pin_with_peers(size_t threads)
{
    long place = meet(threads);
    cpu_set_t allowed;
    if (place < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
        (size_t)CPU_COUNT(&allowed) != threads)
        return;
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed) && place-- != 0)
            CPU_CLR(core, &allowed);
    if (sched_setaffinity(0, sizeof allowed, &allowed) == 0)
        remember_pinned(sched_getcpu());
}

#else

size_t tw_pinnable_cores(void)
{
    return 0;
}

void tw_pin_with_peers(size_t threads)
{
    (void)threads;
}

void tw_keep_core(void)
{
}

void tw_pause(void)
{
}

void tw_yield(void)
{
}

int tw_current_core(void)
{
    return 0;
}

uint64_t tw_nanoseconds(void)
{
    return 0;
}

#endif
